"""The libraries beside drivers that are older or newer than the build."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
from support import GIB, MIB, Cuda, Nvml, code_of, nvml
from support import cuda_types as cu
from support.builds import SHARED, compile_c
from support.command import output
from support.interposed import INTERPOSED
from support.simulator import CONTEXT_BYTES, knobs

EXPORT_LISTS = Path(__file__).parents[3] / "codegen" / "exports"
FILES = {"libcuda": "cu", "libnvidia-ml": "nvml"}


def exports_of(library):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    names = {line.split()[-1] for line in listing.stdout.splitlines()}
    return {name for name in names if not name.startswith("simulator")}


@pytest.fixture
def on_driver(aliquot, sim):
    def arguments(age):
        prefix = [aliquot, "run", "--memory", "1GiB", "--compute", "50", "--"]
        return {"prefix": prefix, "env": {"ALIQUOT_DRIVER_DIR": sim.folder(age)}}

    return arguments


@pytest.mark.parametrize(("library", "prefix"), FILES.items())
def test_a_library_exports_all_of_the_drivers_names_and_nothing_else(build_dir, library, prefix):
    exported = exports_of(build_dir / "lib" / "aliquot" / f"{library}.so.1")
    assert exported >= set((EXPORT_LISTS / f"{library}.txt").read_text().split())
    others = {name for name in exported if not name.startswith(prefix)}
    assert others == (INTERPOSED if library == "libcuda" else set())


def preloaded():
    return os.environ["LD_PRELOAD"].split(":")[:2]


@pytest.mark.parametrize("age", ["older", None, "newer"])
def test_a_job_sees_exactly_the_installed_drivers_exports(jobs, sim, on_driver, age):
    for path in jobs.run(preloaded, **on_driver(age)):
        assert exports_of(path) - INTERPOSED == exports_of(sim.folder(age) / Path(path).name)


def use_an_older_driver():
    cuda = Cuda.start()
    cuda.launch(cuda.function(), 100)
    cuda.cuCtxSynchronize()
    found = hasattr(cuda, "cuMemAllocAsync"), cuda.resolve("cuMemAllocAsync")
    return *found, code_of(cuda.alloc, GIB), Nvml.start().memory(version=1)["total"]


def test_on_an_older_driver_missing_functions_look_missing_and_limits_hold(jobs, on_driver):
    assert jobs.run(use_an_older_driver, **on_driver("older")) == [False, 0, cu.OUT_OF_MEMORY, GIB]


def test_a_shell_that_binds_every_symbol_at_once_runs_on_an_older_driver(on_driver):
    older = on_driver("older")
    assert output(*older["prefix"], "sh", "-c", "echo hi", env=older["env"] | {"LD_BIND_NOW": 1}) == "hi\n"


def call_missing_functions():
    return Cuda.start().raw("cuMemPoolTrimTo", 0, 0), Nvml.start().raw("nvmlDeviceGetMemoryInfo_v2", 0, 0)


def test_preloaded_by_hand_a_missing_function_returns_the_apis_own_error(jobs, sim, build_dir):
    env = {"LD_LIBRARY_PATH": build_dir / "lib" / "aliquot", "ALIQUOT_DRIVER_DIR": sim.folder("older")}
    assert jobs.run(call_missing_functions, env=env) == [cu.NOT_SUPPORTED, nvml.FUNCTION_NOT_FOUND]


def call_future_functions():
    cuda, library = Cuda.start(), Nvml.start()
    sums = []
    for api, function in [
        (cuda, "cuFutureSum"),
        (cuda, cuda.resolve("cuFutureSum")),
        (library, "nvmlFutureSum"),
    ]:
        numbers = [*(1 << bit for bit in range(8)), ctypes.c_double(0.5), ctypes.c_double(0.25)]
        sums += [api.get(function, *numbers, ..., kind=ctypes.c_double) for _ in range(2)]
    return sums


def test_functions_that_the_build_does_not_know_are_callable(jobs, on_driver):
    assert jobs.run(call_future_functions, **on_driver("newer")) == [255.75] * 6


def behind_entry_script(aliquot, sim, command, at_start, added):
    """Arguments for a job whose script puts the driver `added` in front of the one that Aliquot saw."""
    script = f'export LD_LIBRARY_PATH="{sim.folder(added)}:$LD_LIBRARY_PATH"; exec "$@"'
    prefix = [aliquot, *command, "--memory", "1GiB", "--", "sh", "-c", script, "-"]
    return {"prefix": prefix, "env": sim.env(at_start)}


@pytest.fixture(params=["run", "trace"])
def command(request, tmp_path):
    return ["run"] if request.param == "run" else ["trace", "-o", tmp_path / "calls"]


def names_found(names):
    libraries = {file: ctypes.CDLL(file) for file in names}
    found = {file: [name for name in names[file] if hasattr(libraries[file], name)] for file in names}
    return found, code_of(Cuda.start().alloc, GIB)


@pytest.mark.parametrize(("at_start", "added"), [("older", "newer"), ("newer", "older")])
def test_a_job_sees_the_exports_of_a_driver_that_its_script_adds(
    jobs, aliquot, sim, command, at_start, added
):
    def names(age):
        return {f"{stem}.so.1": sorted(exports_of(sim.folder(age) / f"{stem}.so.1")) for stem in FILES}

    assert all(set(names("older")[file]) < set(newer) for file, newer in names("newer").items())
    arguments = behind_entry_script(aliquot, sim, command, at_start, added)
    assert jobs.run(names_found, names("newer"), **arguments) == [names(added), cu.OUT_OF_MEMORY]


def test_unknown_functions_of_a_driver_that_a_script_adds_are_callable(jobs, aliquot, sim, command):
    arguments = behind_entry_script(aliquot, sim, command, "older", "newer")
    assert jobs.run(call_future_functions, **arguments) == [255.75] * 6


BOUND_AT_START = """
#include <stdio.h>
WEAK int cuMemPoolTrimTo(void*, size_t), nvmlDeviceGetMemoryInfo_v2(void*, void*);
int cuInit(unsigned), nvmlInit_v2(void);
int main(void) {
  cuInit(0), nvmlInit_v2();
  printf("%d ", cuMemPoolTrimTo ? cuMemPoolTrimTo(0, 0) : -1);
  printf("%d", nvmlDeviceGetMemoryInfo_v2 ? nvmlDeviceGetMemoryInfo_v2(0, 0) : -1);
}
"""


@pytest.mark.parametrize(
    ("kind", "at_start", "added"),
    [
        ("strong", "older", "newer"),
        ("weak", "older", "newer"),
        ("weak", "newer", "older"),
        ("weak", "older", "older"),
        ("defined elsewhere", "older", "older"),
    ],
)
def test_imports_that_are_bound_at_start_get_what_they_get_on_the_bare_driver(
    aliquot, sim, tmp_path, kind, at_start, added
):
    libraries = [sim.folder("newer") / f"{stem}.so.1" for stem in FILES]
    if kind == "defined elsewhere":
        source = "int cuMemPoolTrimTo() { return 7; } int nvmlDeviceGetMemoryInfo_v2() { return 8; }"
        libraries.append(compile_c(tmp_path / "polyfill.so", source, *SHARED))
    flags = [f"-DWEAK={'__attribute__((weak))' * (kind == 'weak')}", "-w", "-Wl,-z,now,--no-as-needed"]
    program = compile_c(tmp_path / "program", BOUND_AT_START, "-fPIE", "-pie", *flags, *libraries)
    bare = output(program, env=sim.env(added))
    assert (bare == "-1 -1") == (kind == "weak" and added == "older")
    job = behind_entry_script(aliquot, sim, ["run"], at_start, added)
    assert output(*job["prefix"], program, env=job["env"]) == bare


def test_a_driver_that_a_script_adds_is_not_loaded_until_cuda_is_used(aliquot, sim):
    job = behind_entry_script(aliquot, sim, ["run"], "older", "newer")
    mapped = output(*job["prefix"], "cat", "/proc/self/maps", env=job["env"])
    assert "libcuda.so.1" in mapped and str(sim.folder("newer")) not in mapped


def test_a_damaged_driver_that_a_script_adds_leaves_other_programs_alone(aliquot, sim, tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes((sim.folder() / "libcuda.so.1").read_bytes()[:5000])
    job = ["env", f"LD_LIBRARY_PATH={tmp_path}", "sh", "-c", "echo hi 2>&1"]
    assert output(aliquot, "run", "--", *job, env=sim.env()) == "hi\n"


def first_calls(library, names):
    """What each function returns as the first call of a process, with zeros for arguments."""
    dll = ctypes.CDLL(library)
    codes = {}
    for name in names:
        if (child := os.fork()) == 0:
            os._exit(getattr(dll, name)(*[None] * 16) % 251)
        codes[name] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return codes


@pytest.mark.parametrize("library", FILES)
def test_any_function_can_be_the_first_call(jobs, sim, on_driver, library):
    file = f"{library}.so.1"
    names = sorted(exports_of(sim.folder() / file) - {"nvmlErrorString"})
    bare = jobs.run(first_calls, file, names, env=sim.env())
    limited = jobs.run(first_calls, file, names, **on_driver(None))
    assert min(bare.values()) >= 0
    assert {
        name: code for name, code in limited.items() if code not in (bare[name], nvml.NO_PERMISSION)
    } == {}


def refusals_after_first_calls(library, names):
    """For each function, what a process that calls it first then gets for a request above its quota."""
    dll = ctypes.CDLL(library)
    codes = {}
    for name in names:
        if (child := os.fork()) == 0:
            try:
                getattr(dll, name)(*[None] * 16)
                os._exit(code_of(Cuda.start().alloc, GIB) % 251)
            finally:
                os._exit(255)
        codes[name] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return codes


@pytest.mark.parametrize("library", FILES)
def test_the_quota_holds_whichever_function_was_the_first_call(jobs, sim, on_driver, library):
    file = f"{library}.so.1"
    names = sorted(exports_of(sim.folder() / file))
    # Some 600 starts of CUDA, which are slow under a sanitizer.
    codes = jobs.run(refusals_after_first_calls, file, names, **on_driver(None), timeout=240)
    assert codes == dict.fromkeys(names, cu.OUT_OF_MEMORY)
    assert sim.contexts_created() == len(names)


def resolved_names(queries):
    cuda = Cuda.start()
    by_address = {}
    for name in queries["exports"]:
        by_address[cuda.address(name)] = by_address[Cuda(queries["driver"]).address(name)] = name
    return [
        by_address.get(cuda.resolve(stem, version, per_thread))
        for stem in sorted({name.partition("_")[0] for name in queries["exports"]})
        for version in (3000, 11000, 11040, 12090, 13000)
        for per_thread in (False, True)
    ]


def test_the_resolver_gives_the_same_variant_as_the_bare_driver(jobs, sim, on_driver):
    driver = sim.folder() / "libcuda.so.1"
    queries = {"driver": str(driver), "exports": sorted(exports_of(driver))}
    bare = jobs.run(resolved_names, queries, env=sim.env())
    assert "cuLaunchKernel_ptsz" in bare
    assert jobs.run(resolved_names, queries, **on_driver(None)) == bare


def create_through_the_resolver(version):
    cuda = Cuda()
    cuda.cuInit(0)
    extra = {11000: [], 11040: [None, 0]}.get(version, [None])
    create = cuda.resolve("cuCtxCreate", version)
    cuda.get(create, *extra, 0, 1)
    free, total = cuda.memory_info()
    allocate = cuda.resolve("cuMemAlloc", version)
    refusals = code_of(cuda.get, create, *extra, 0, 1), code_of(cuda.get, allocate, 600 * MIB)
    return cuda.get("cuCtxGetDevice", kind=ctypes.c_int), total - free, *refusals


@pytest.mark.parametrize("version", [11000, 11040, 12090, 13000])
def test_each_version_of_context_creation_keeps_its_arguments_and_is_charged(jobs, on_driver, version):
    answer = jobs.run(create_through_the_resolver, version, **on_driver(None))
    assert answer == [1, CONTEXT_BYTES, cu.OUT_OF_MEMORY, cu.OUT_OF_MEMORY]


def start_and_overallocate():
    return code_of(Cuda.start().alloc, GIB)


def test_a_driver_that_calls_its_own_exports_while_it_starts_does_not_deadlock(jobs, share):
    env = knobs(reentrant_init=1)
    assert jobs.run(start_and_overallocate, prefix=share("--memory", "1GiB"), env=env) == cu.OUT_OF_MEMORY


def export_tables(driver):
    Cuda.start()
    return [cuda.get("cuGetExportTable", b"simulated tools\0") for cuda in (Cuda(), Cuda(driver))]


def test_export_tables_are_the_drivers_own(jobs, sim, on_driver):
    ours, drivers = jobs.run(export_tables, str(sim.folder() / "libcuda.so.1"), **on_driver(None))
    assert ours == drivers != 0


def ask_for_another_table():
    return code_of(Cuda.start().get, "cuGetExportTable", bytes(16))


def test_the_simulator_refuses_the_private_tables_of_nvidias_runtime(jobs, on_driver):
    assert jobs.run(ask_for_another_table, **on_driver(None)) == 801
