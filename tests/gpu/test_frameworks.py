"""Unchanged frameworks give the same results in a share, and both limits hold them."""

import json

import pytest
from support import MIB
from support.command import output

from .frameworks import CEILING, FRAMEWORKS, QUOTA_MIB, Trial
from .memory import expect_full
from .timing import percent_of_bare

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]
every_framework = pytest.mark.parametrize("name", FRAMEWORKS)


@pytest.fixture(scope="module")
def trials(request, new_launcher, programs, card):
    """Starts the selected frameworks side by side, and returns once all are idle."""
    items = [item for item in request.session.items if item.path == request.path]
    selected = {item.callspec.params["name"] for item in items}
    tight = {item.callspec.params["name"] for item in items if "tight_run" in item.fixturenames}
    launcher = new_launcher()
    started, not_started = {}, {}
    try:
        for name in (name for name in FRAMEWORKS if name in selected):
            try:
                started[name] = Trial(FRAMEWORKS[name], FRAMEWORKS[name].command(programs), launcher, card)
            except (pytest.skip.Exception, AssertionError) as reason:
                not_started[name] = reason
        for name in tight & started.keys():
            started[name].add_tight_run()
        for trial in started.values():
            trial.wait()
        yield started, not_started
    finally:
        launcher.stop_all()


@pytest.fixture
def trial(trials, name):
    started, not_started = trials
    if name in not_started:
        raise not_started[name]
    return started[name]


@pytest.fixture
def tight_run(trial):
    return trial.tight_run


@every_framework
def test_results_equal_those_on_the_bare_driver(trial):
    assert trial.digest.result() == trial.bare_digest.result(), trial.limited.describe("results differ")


@every_framework
def test_the_quota_refuses_with_the_usual_error_and_work_goes_on(trial, name, figure):
    filled = trial.filled.result()
    figure(name, f"holds {filled.held_mib} of {QUOTA_MIB} MiB")
    assert FRAMEWORKS[name].refusal in (filled.refusal or ""), trial.limited.describe(str(filled))
    expect_full(trial.limited, filled.held_mib, QUOTA_MIB, FRAMEWORKS[name].slack_mib)
    assert trial.digest_after_refusal.result() == trial.digest.result()


@pytest.mark.parametrize("name", ["torch_eager", "torch_expandable_segments", "torch_malloc_async", "jax"])
def test_ps_shows_what_the_driver_lists(trial, name, aliquot, card, figure):
    trial.digest_after_refusal.result()
    shares = json.loads(output(aliquot, "ps", "--json", env=trial.limited.environment))["shares"]
    shown = {each["pid"]: each for share in shares for each in share["gpus"][0]["processes"]}[
        trial.limited.pid
    ]
    listed = card.held_mib(trial.limited)
    figure(name, f"ps {shown['memory_used_bytes'] / MIB:.0f} MiB, NVML {listed}")
    assert shown["memory_used_bytes"] / MIB == pytest.approx(listed, abs=2)
    assert not shown["memory_estimated"]


@every_framework
def test_the_ceiling_sets_the_rate_of_work(trial, name, figure):
    [percent] = percent_of_bare(trial.bare, [trial.limited])
    figure(name, f"{percent:.1f}% at {CEILING}")
    assert percent == pytest.approx(CEILING, abs=3), trial.limited.describe("rate against bare")


@pytest.mark.parametrize("name", ["torch_eager"])
def test_a_job_finishes_under_a_quota_a_tenth_above_its_bare_peak(trial, tight_run, figure):
    peak_mib, digest, held_mib = tight_run.result()
    figure("tight quota", f"holds {held_mib} MiB, bare {peak_mib}")
    assert digest == trial.bare_digest.result()
    assert held_mib <= peak_mib * 1.1
