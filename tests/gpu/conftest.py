import os

import pytest

from .launcher import Launcher, require_modules, script
from .memory import Card
from .programs import Programs

FIGURE = "gpu_figure"


@pytest.fixture(scope="session")
def new_launcher(aliquot, tmp_path_factory):
    if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:
        pytest.skip("these tests need the GPU to themselves: run them without -n")
    return lambda: Launcher(aliquot, tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def launcher(new_launcher):
    launcher = new_launcher()
    yield launcher
    launcher.stop_all()


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    programs = Programs(tmp_path_factory.mktemp("programs"))
    yield programs
    programs.close()


@pytest.fixture(scope="session")
def monitor():
    """The command of a program that reads NVML."""
    require_modules("pynvml")
    return script("monitor.py")


@pytest.fixture(scope="session")
def allocations():
    """The command of a program that takes memory through the driver API."""
    require_modules("cuda.bindings")
    return script("allocations.py")


@pytest.fixture(scope="session")
def card(new_launcher, monitor):
    launcher = new_launcher()
    yield Card(launcher.bare.start(monitor))
    launcher.stop_all()


@pytest.fixture(scope="session")
def context_mib(new_launcher, allocations, card):
    """What one context costs on the bare driver."""
    launcher = new_launcher()
    try:
        return card.held_mib(launcher.bare.start(allocations).wait_until_ready())
    finally:
        launcher.stop_all()


@pytest.fixture
def figure(request):
    """Records a measurement for the table at the end of the run."""
    return lambda subject, text: request.node.user_properties.append((FIGURE, (subject, text)))


def pytest_terminal_summary(terminalreporter):
    table = {}
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            for subject, text in (value for name, value in report.user_properties if name == FIGURE):
                table.setdefault(subject, []).append(text if report.passed else f"{text} (FAILED)")
    if table:
        terminalreporter.section("measured on the GPU")
        width = max(map(len, table))
        for subject, texts in table.items():
            terminalreporter.line(f"{subject:{width}}  {' | '.join(texts)}")
