import contextlib

import pytest
from cluster import Cluster, why_no_cluster


# Before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "control_plane" in item.fixturenames and config.pluginmanager.hasplugin("xdist"):
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    if reason := why_no_cluster():
        pytest.skip(f"no cluster: {reason}")
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as started:
        started.install()
        yield started


@pytest.fixture
def cluster(control_plane):
    """The run's one cluster, with the chart installed and no nodes."""
    yield control_plane
    control_plane.clear()
