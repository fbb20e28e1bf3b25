import pytest


class Bare:
    """Runs jobs directly on one driver, with nothing in between."""

    def __init__(self, jobs, env):
        self.jobs = jobs
        self.env = env

    def start(self, function, *arguments, **env):
        return self.jobs.start(function, *arguments, env={**self.env, **env})

    def run(self, function, *arguments, **env):
        return self.start(function, *arguments, **env).result()


@pytest.fixture
def simulated(jobs, sim):
    return Bare(jobs, sim.env())


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def driver(request, jobs):
    return Bare(jobs, {}) if request.param == "real" else request.getfixturevalue("simulated")
