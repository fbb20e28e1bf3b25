#!/usr/bin/env python3
"""Has Kubernetes' scheduler place 200 claims on four nodes with simulated GPUs, and measures their plugins.

Usage: .deps/venv/bin/python bench/node_plugin.py BUILD_FOLDER    (after ./dev test has installed Kubernetes)

The API server and the scheduler are real. The kubelets are stand-ins, which call one claim at a time.
"""

import contextlib
import importlib
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "kube")]
clusters, api, dra = map(importlib.import_module, ["cluster", "cluster_api", "dra_plugin"])

NODES, CLAIMS = 4, 200
# The kubelet never unprepares these, as after a forced deletion, so the plugins have to collect them.
ABANDONED = 20


def report(label: str, seconds: list[float]) -> None:
    times = sorted(1000 * each for each in seconds)
    p99 = times[math.ceil(0.99 * len(times)) - 1]
    print(f"{label}: median {statistics.median(times):.1f} ms, p99 {p99:.1f} ms, most {times[-1]:.1f} ms")


def place_claims(cluster: Any) -> list[tuple[Any, str]]:
    """Each claim and its node. Together they take all the compute of all GPUs."""
    names = [f"claim{number}" for number in range(CLAIMS)]
    for name in names:
        dra.add_claim(cluster, name, dra.request(memory="3Gi", compute=str(200 * NODES // CLAIMS)))
    return [(dra.placed(cluster, name), cluster.get("Pod", name)["spec"]["nodeName"]) for name in names]


def measure(cluster: Any, plugins: dict[str, Any]) -> None:
    def files() -> set[Path]:
        return {file for plugin in plugins.values() for file in plugin.files()}

    def count(what: str) -> int:
        return sum(len(getattr(plugin, what)()) for plugin in plugins.values())

    before = files()
    claims = place_claims(cluster)
    preparing, unpreparing = [], []
    for claim, node in claims:
        start = time.perf_counter()
        plugins[node].prepare(claim)
        preparing.append(time.perf_counter() - start)
    print(f"{count('shares')} shares on {len({node for _, node in claims})} nodes")
    for plugin in plugins.values():
        plugin.metrics()

    for claim, node in claims[ABANDONED:]:
        start = time.perf_counter()
        [error] = plugins[node].kubelet.unprepare(claim)
        unpreparing.append(time.perf_counter() - start)
        if error:
            sys.exit(error)
    cluster.delete("Pod")
    with contextlib.suppress(AssertionError):
        api.until(lambda: count("shares") + count("cdi_files") == 0, seconds=90)

    report("prepare", preparing)
    report("unprepare", unpreparing)
    left = sorted(files() - before)
    print(f"left behind: {count('shares')} shares, {count('cdi_files')} CDI files, {len(left)} files in all")
    for file in left[:10]:
        print(f"  {file}")
    peak = max(plugin.peak_resident_bytes() for plugin in plugins.values())
    print(f"peak resident memory of a plugin: {peak / 1e6:.1f} MB")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if reason := clusters.why_no_cluster():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(clusters.Cluster(folder)))
        cluster.install()
        plugins = {}
        for name in (f"node{number}" for number in range(NODES)):
            cluster.add_node(name)
            plugin = dra.Plugin(Path(sys.argv[1]).resolve(), cluster, name)
            stack.callback(plugin.close)
            plugins[name] = plugin.start(every=30).wait_until_ready()
        measure(cluster, plugins)


if __name__ == "__main__":
    main()
