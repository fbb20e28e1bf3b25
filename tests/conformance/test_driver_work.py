"""Launches, streams, events and capture. The assertions run inside the jobs."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

from support import Cuda, code_of
from support import cuda_types as cu
from support.cuda import ONE_THREAD, kernel_arguments
from support.waiting import until

LONG_US = 300_000


def start():
    cuda = Cuda.start()
    busy = cuda.function()
    cuda.launch(busy, 1)
    cuda.cuCtxSynchronize()
    return cuda, busy


def during_a_kernel(cuda, busy, microseconds, action, **options):
    """What `action()` gives while a kernel runs. A try in which the host takes too long is made again."""
    results = []

    def is_in_time():
        cuda.cuCtxSynchronize()
        began = time.monotonic()
        cuda.launch(busy, microseconds, **options)
        results.append(action())
        return time.monotonic() - began < microseconds / 1e6

    until(is_in_time)
    return results[-1]


def launch_routes():
    cuda, busy = start()
    stream, arguments = cuda.stream(), kernel_arguments(20_000)
    kernel = cuda.get("cuLibraryGetKernel", cuda.library(), "busy")
    captured = cuda.instantiate(cuda.capture(stream, lambda: cuda.launch(busy, 20_000, stream=stream)))
    child, parent = cuda.get("cuGraphCreate", 0), cuda.get("cuGraphCreate", 0)
    cuda.add_kernel_node(child, busy, 20_000)
    cuda.get("cuGraphAddChildGraphNode", parent, None, 0, child)
    built = cuda.instantiate(parent)

    def legacy():
        cuda.cuFuncSetBlockShape(busy, 1, 1, 1)
        cuda.cuParamSeti(busy, 0, 20_000)
        cuda.cuParamSetSize(busy, 4)
        cuda.cuLaunchGridAsync(busy, 1, 1, stream)

    routes = {
        "plain": lambda: cuda.launch(busy, 20_000, stream=stream),
        "kernel": lambda: cuda.launch(kernel, 20_000, stream=stream),
        "extended": lambda: cuda.cuLaunchKernelEx(
            cu.LaunchConfig(*ONE_THREAD, stream), busy, arguments, None
        ),
        "cooperative": lambda: cuda.cuLaunchCooperativeKernel(busy, *ONE_THREAD, stream, arguments),
        "captured": lambda: cuda.cuGraphLaunch(captured, stream),
        "built": lambda: cuda.cuGraphLaunch(built, stream),
        "legacy": legacy,
    }

    def milliseconds_of(launch):
        def between_events():
            before = cuda.record(stream, timed=True)
            launch()
            return before, cuda.record(stream, timed=True)

        # The kernel keeps the host's own delays out of the measurement.
        return cuda.elapsed_ms(*during_a_kernel(cuda, busy, 40_000, between_events, stream=stream))

    return {name: milliseconds_of(launch) for name, launch in routes.items()}


def test_every_launch_route_runs_the_kernel_for_its_time(driver):
    times = driver.run(launch_routes)
    assert {name: ms for name, ms in times.items() if not 19.9 < ms < 200} == {}


def default_streams():
    cuda, busy = start()
    blocking, independent, waiting = cuda.stream(blocking=True), cuda.stream(), cuda.stream()
    assert cuda.raw("cuEventQuery", cuda.record(independent)) == 0

    behind = []

    def query_events():
        return [cuda.raw("cuEventQuery", event) for event in behind]

    def overtake():
        cuda.cuStreamWaitEvent(waiting, cuda.record(0), 0)
        behind[:] = [cuda.record(stream, timed=True) for stream in (blocking, cu.STREAM_PER_THREAD, waiting)]
        cuda.launch(busy, 10, stream=independent)
        cuda.cuStreamSynchronize(independent)
        return query_events()

    def query_streams():
        return [cuda.raw("cuStreamQuery", stream) for stream in (cu.STREAM_PER_THREAD, blocking)]

    assert during_a_kernel(cuda, busy, LONG_US, overtake) == [cu.NOT_READY] * 3
    cuda.cuCtxSynchronize()
    assert query_events() == [0] * 3
    codes = during_a_kernel(cuda, busy, LONG_US, query_streams, entry="cuLaunchKernel_ptsz")
    assert codes == [cu.NOT_READY, 0]


def test_the_legacy_stream_orders_blocking_streams_only(driver):
    driver.run(default_streams)


def queue_depth():
    cuda, busy = start()
    stream = cuda.stream()

    def launches_during_the_first():
        cuda.cuCtxSynchronize()
        end, count = time.monotonic() + LONG_US / 1e6, 0
        cuda.launch(busy, LONG_US, stream=stream)
        while time.monotonic() < end:
            cuda.launch(busy, 1, stream=stream)
            count += 1
        return count

    # A slow host can only lower the count.
    return until(lambda: (count := launches_during_the_first()) > 900 and count)


def test_a_stream_queues_about_a_thousand_launches(driver):
    assert 900 < driver.run(queue_depth) < 1100


def host_involvement():
    cuda, busy = start()
    stream, calls = cuda.stream(), []
    word = ctypes.c_uint32.from_address(cuda.get("cuMemHostAlloc", 4, 2))
    word.value = 0
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: calls.append((time.monotonic(), word.value)))
    began = time.monotonic()
    cuda.launch(busy, 50_000, stream=stream)
    cuda.cuStreamWriteValue32_v2(stream, ctypes.addressof(word), 7, 0)
    cuda.cuLaunchHostFunc(stream, function, None)
    until(lambda: calls)
    cuda.cuStreamSynchronize(stream)
    return [[when - began, seen] for when, seen in calls]


def test_a_host_function_runs_after_earlier_work_without_any_further_call(driver):
    [[delay, seen]] = driver.run(host_involvement)
    assert delay > 0.049
    assert seen == 7


def capture_rules():
    cuda, busy = start()
    stream, other = cuda.stream(), cuda.stream()
    outside = cuda.record(other)

    def query_in(mode):
        cuda.cuCtxSetCurrent(cuda.context)
        cuda.exchange_capture_mode(mode)
        return cuda.raw("cuEventQuery", outside)

    def outcome(disturb, mode=cu.CAPTURE_GLOBAL):
        cuda.cuStreamBeginCapture_v2(stream, mode)
        cuda.launch(busy, 1, stream=stream)
        return disturb(), code_of(cuda.get, "cuStreamEndCapture", stream, ...)

    with ThreadPoolExecutor(1) as thread:

        def from_thread(mode):
            return lambda: thread.submit(query_in, mode).result()

        assert outcome(from_thread(cu.CAPTURE_GLOBAL)) == (cu.CAPTURE_UNSUPPORTED, cu.CAPTURE_INVALIDATED)
        assert outcome(from_thread(cu.CAPTURE_RELAXED)) == (0, 0)
        assert outcome(from_thread(cu.CAPTURE_GLOBAL), cu.CAPTURE_THREAD_LOCAL) == (0, 0)
    assert outcome(lambda: cuda.raw("cuStreamQuery", stream)) == (
        cu.CAPTURE_UNSUPPORTED,
        cu.CAPTURE_INVALIDATED,
    )
    assert (
        outcome(lambda: cuda.raw("cuEventQuery", cuda.record(stream)), cu.CAPTURE_RELAXED)[0]
        == cu.CAPTURED_EVENT
    )

    def fork_and_join():
        cuda.cuStreamWaitEvent(other, cuda.record(stream), 0)
        cuda.launch(busy, 1, stream=other)
        cuda.launch(busy, 1, stream=stream)
        cuda.cuStreamWaitEvent(stream, cuda.record(other), 0)

    assert len(cuda.nodes(cuda.capture(stream, fork_and_join))) == 2


def test_a_query_on_any_thread_ruins_a_global_capture_unless_it_is_relaxed(driver):
    driver.run(capture_rules)


def events_and_contexts():
    cuda, _ = start()
    event = cuda.event()
    whole, part = (ctypes.create_string_buffer(256) for _ in range(2))
    cuda.cuDeviceGetDevResource(0, whole, 1)
    cuda.cuDevSmResourceSplitByCount(part, ctypes.byref(ctypes.c_uint(1)), whole, None, 0, 8)
    green = cuda.get("cuGreenCtxCreate", cuda.get("cuDevResourceGenerateDesc", part, 1), 0, 1)
    stream = cuda.get("cuGreenCtxStreamCreate", green, 1, 0)
    assert cuda.get("cuStreamGetCtx", stream, ...) == cuda.get("cuCtxFromGreenCtx", green)
    assert cuda.raw("cuEventRecord", event, stream) == 0
    cuda.get("cuCtxCreate_v2", 0, 0)
    assert cuda.raw("cuEventRecord", event, cuda.stream()) == cu.INVALID_HANDLE


def test_an_event_records_on_a_green_stream_but_not_in_another_context(driver):
    driver.run(events_and_contexts)


def context_of_a_node():
    cuda, busy = start()
    cuda.get("cuCtxCreate_v2", 0, 0)
    node = cuda.add_kernel_node(cuda.get("cuGraphCreate", 0), busy, 1)
    told = cuda.get("cuGraphKernelNodeGetParams_v2", node, ..., kind=cu.KernelNodeParams)
    assert told.context == cuda.context


def test_a_kernel_node_tells_the_context_of_its_function_whichever_is_current(driver):
    driver.run(context_of_a_node)


def resolving():
    cuda = Cuda()
    for name, version, per_thread, export in [
        ("cuMemAlloc", 2000, False, "cuMemAlloc"),
        ("cuMemAlloc", 12000, True, "cuMemAlloc_v2"),
        ("cuCtxCreate", 11000, False, "cuCtxCreate_v2"),
        ("cuCtxCreate", 11040, False, "cuCtxCreate_v3"),
        ("cuCtxCreate", 12050, False, "cuCtxCreate_v4"),
        ("cuLaunchKernel", 12000, False, "cuLaunchKernel"),
        ("cuLaunchKernel", 12000, True, "cuLaunchKernel_ptsz"),
        ("cuMemcpyDtoD", 12000, True, "cuMemcpyDtoD_v2_ptds"),
        ("cuGetProcAddress", 12000, False, "cuGetProcAddress_v2"),
    ]:
        assert cuda.resolve(name, version, per_thread) == cuda.address(export), export
    assert cuda.resolve("cuNoSuchFunction") == cuda.resolve("cuMemAllocAsync", 11000) == 0


def test_get_proc_address_picks_the_export_by_version_and_stream_flag(driver):
    driver.run(resolving)


def forking():
    cuda = Cuda()
    assert code_of(cuda.get, "cuDeviceGetCount") == cu.NOT_INITIALIZED
    cuda.cuInit(0)
    if (child := os.fork()) == 0:
        os._exit(cuda.raw("cuInit", 0))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_child_forked_after_init_cannot_use_cuda(driver):
    assert driver.run(forking) == cu.NOT_INITIALIZED
