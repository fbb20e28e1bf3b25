"""Apart from its limits, a share behaves as the bare driver does."""

import csv
import os
import time
from pathlib import Path

import pytest
from support.unhooked import unhooked

from .launcher import require_modules, require_tool, script
from .memory import DRIFT_MIB, OUT_OF_MEMORY, SUCCESS

pytestmark = pytest.mark.gpu

EXPORTS = Path(__file__).parents[2] / "codegen/exports/libcuda.txt"
ENTRY_POINTS = script("entry_points.py", EXPORTS)


@pytest.fixture
def twins(launcher):
    """Starts a program bare and under both limits."""
    return lambda command: (launcher.bare.start(command), launcher.share(2048, 30).start(command))


def test_every_name_resolves_as_bare_at_every_version_and_stream_flag(twins, figure):
    bare, worker = twins(ENTRY_POINTS)
    expected, answers = bare.call("resolve_all"), worker.call("resolve_all")
    aliases = bare.call("aliases")
    assert answers.keys() == expected.keys()

    def meaning(answer):
        # dladdr picks any one of the names that the driver exports at one address.
        return answer["status"], answer["found"], aliases.get(answer["name"], answer["name"])

    wrong = [key for key in expected if meaning(answers[key]) != meaning(expected[key])]
    named = sum(answer["name"] is not None for answer in expected.values())
    figure("cuGetProcAddress", f"{len(expected)} queries, {named} name an export, {len(wrong)} differ")
    assert named > 1000
    assert not wrong, "\n".join(f"{key}: {answers[key]}, bare {expected[key]}" for key in wrong[:20])
    for key in ("v2 cuMemAlloc 12000 0", "v2 cuLaunchKernel 12000 2", "v1 cuGetProcAddress 12000 0"):
        assert answers[key]["file"] != expected[key]["file"], f"{key} leads straight to the driver"


def test_export_tables_are_the_drivers_own(twins):
    expected, tables = (worker.call("export_tables") for worker in twins(ENTRY_POINTS))
    assert any(table["status"] == SUCCESS and table["file"] for table in expected), expected
    assert tables == expected


def test_a_memory_query_with_null_outputs_returns_what_bare_does(twins):
    bare, worker = twins(ENTRY_POINTS)
    assert worker.call("query_memory_with_nulls") == bare.call("query_memory_with_nulls")


def test_peers_and_multicast_are_described_as_bare(twins):
    expected, answers = (worker.call("describe_links") for worker in twins(ENTRY_POINTS))
    assert expected["attributes"][0] == [SUCCESS, 1]
    assert answers == expected


def test_an_allocation_is_ordinary_device_memory_that_can_be_exported(twins, allocations):
    expected, found = (worker.call("inspect_allocation") for worker in twins(allocations))
    assert found == expected == {"on_device": True, "managed": False, "export_status": SUCCESS}


@pytest.mark.parametrize("undone", ["LD_PRELOAD", "LD_LIBRARY_PATH"])
def test_cublas_starts_and_is_held_with_either_way_of_injection_alone(launcher, allocations, undone):
    require_modules("cuda.pathfinder", "nvidia")
    command = [*unhooked(**{undone: os.environ.get(undone)}), *allocations]
    worker = launcher.share(2048, 30).start(command)
    assert worker.call("open_cublas") == SUCCESS
    assert worker.call("take", "plain", 2048) == OUT_OF_MEMORY


def test_a_capture_with_pauses_and_allocations_survives_throttling(twins, programs):
    bare, worker = twins([programs["static_runtime"]])
    assert worker.call("capture") == bare.call("capture")


@pytest.mark.parametrize(("build", "streams"), [("static_runtime", 1), ("per_thread_streams", 2)])
def test_the_default_stream_keeps_its_meaning(launcher, programs, build, streams):
    worker = launcher.share(2048, 30).start([programs[build]])
    assert worker.call("default_streams_of_two_threads") == streams


def test_nsight_compute_counts_the_same_instructions(launcher, programs, figure):
    metric = "smsp__inst_executed.sum"
    command = [require_tool("ncu"), "--clock-control", "none", "--launch-count", "1", "--csv"]
    command += ["--metrics", metric, programs["static_runtime"]]

    def counts(result):
        rows = csv.DictReader(line for line in result.stdout.splitlines() if line.startswith('"'))
        return [row["Metric Value"] for row in rows if row.get("Metric Name") == metric]

    bare = launcher.bare.run(command)
    if bare.returncode != 0:
        pytest.skip(f"ncu cannot profile on the bare driver: {(bare.stdout + bare.stderr)[-300:]}")
    assert counts(bare), bare
    shared = launcher.share(4096, 30).run(command)
    figure("ncu", f"{counts(shared)} instructions, bare {counts(bare)}")
    assert (shared.returncode, counts(shared)) == (0, counts(bare)), shared


def test_32_processes_start_about_as_fast_as_bare_with_one_context_each(launcher, programs, card, figure):
    quota = 32 * 1024
    if card.total_mib() < quota:
        pytest.skip("32 contexts need a GPU with 32 GiB")
    command = [programs["static_runtime"]]

    def start_all(place):
        begun = time.monotonic()
        workers = [place.start(command) for _ in range(32)]
        for worker in workers:
            worker.wait_until_ready()
        seconds, each_mib = time.monotonic() - begun, card.held_mib(*workers) / 32
        launcher.stop_all()
        return seconds, each_mib

    bare_seconds, bare_mib = start_all(launcher.bare)
    seconds, each_mib = start_all(launcher.share(quota, 50))
    figure("32 starts", f"{seconds:.1f} s and {each_mib:.0f} MiB each")
    figure("32 starts", f"bare {bare_seconds:.1f} s and {bare_mib:.0f} MiB")
    assert seconds <= 1.5 * bare_seconds + 1
    assert each_mib == pytest.approx(bare_mib, abs=DRIFT_MIB)
