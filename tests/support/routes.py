"""Every way to take GPU memory.

A route takes one piece, and appends to `undo` the steps that give it back, to be run last first.
"""

import os
import tempfile
from ctypes import byref, c_ubyte, c_uint, c_uint64

from support import KIB, MIB, code_of, ptx
from support import cuda_types as cu
from support.simulator import CONTEXT_BYTES

PIECE = 128 * MIB
THREADS = 132 * 2048
STACK_STEP = KIB // 2
UPLOAD_FLAG = 2

ROUTES = {}


def route(*variants, piece=PIECE):
    """Registers the function once for each variant, which it gets as its last argument."""

    def register(function):
        for variant in variants or [None]:
            name = function.__name__ + (f"-{variant}" if variant else "")
            ROUTES[name] = (function, [variant] if variants else [], piece)
        return function

    return register


def stream_for(cuda, entry=""):
    """The per-thread variants get their own default stream."""
    if "own_stream" not in vars(cuda):
        cuda.own_stream = cuda.stream()
    return 0 if entry.endswith("_ptsz") else cuda.own_stream


def count_up(cuda):
    cuda.steps = vars(cuda).get("steps", 0) + 1
    return cuda.steps


def free_later(cuda, undo, pointer):
    undo.append(lambda: cuda.free(pointer))


@route()
def plain(cuda, undo):
    free_later(cuda, undo, cuda.alloc(PIECE))


@route(piece=2 * MIB)
def rounded_up(cuda, undo):
    free_later(cuda, undo, cuda.alloc(MIB + 1))


@route(piece=2 * MIB)
def sharing_pages(cuda, undo):
    free_later(cuda, undo, cuda.alloc(600 * KIB))


@route()
def pitched(cuda, undo):
    # The pitch of 512 makes this 32 times what was asked for.
    free_later(cuda, undo, cuda.get("cuMemAllocPitch_v2", byref(c_uint64()), 16, PIECE // 512, 4))


@route("cuMemAllocAsync", "cuMemAllocAsync_ptsz")
def ordered(cuda, undo, entry):
    stream = stream_for(cuda, entry)
    pointer = cuda.get(entry, PIECE, stream)
    undo.append(lambda: cuda.call(entry.replace("Alloc", "Free"), pointer, stream))


@route("cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz")
def pooled(cuda, undo, entry):
    pool, stream = cuda.pool(), stream_for(cuda, entry)
    undo.append(lambda: cuda.cuMemPoolDestroy(pool))
    pointer = cuda.get(entry, PIECE, pool, stream)
    undo.append(lambda: cuda.call(entry.replace("AllocFromPool", "Free"), pointer, stream))


@route(piece=32 * MIB)
def tiny_pools(cuda, undo):
    free_later(cuda, undo, cuda.alloc_async(1, stream_for(cuda), cuda.pool()))


@route()
def destroyed_pool(cuda, undo):
    pool = cuda.pool()
    pointer = cuda.alloc_async(PIECE, stream_for(cuda), pool)
    cuda.cuMemPoolDestroy(pool)
    undo.append(lambda: cuda.cuMemFreeAsync(pointer, stream_for(cuda)))


@route("handle", "mapped", "retained")
def virtual(cuda, undo, kept_by):
    handle = cuda.create(PIECE)
    if kept_by != "handle":
        pointer = cuda.map(handle, PIECE)
        cuda.cuMemRelease(handle)
        if kept_by == "mapped":
            undo.append(lambda: cuda.cuMemUnmap(pointer, PIECE))
            return
        handle = cuda.get("cuMemRetainAllocationHandle", pointer + MIB)
        cuda.cuMemUnmap(pointer, PIECE)
    undo.append(lambda: cuda.cuMemRelease(handle))


@route()
def exported(cuda, undo):
    handle = cuda.create(PIECE, shareable=True)
    descriptor = cuda.get("cuMemExportToShareableHandle", handle, cu.HANDLE_FD, 0)
    cuda.cuMemRelease(handle)
    undo.append(lambda: os.close(descriptor))


@route("2d", "3d")
def array(cuda, undo, kind):
    if kind == "2d":
        made = cuda.get("cuArrayCreate_v2", cu.ArrayDescriptor(8192, 4096, cu.FORMAT_FLOAT, 1))
    else:
        made = cuda.get("cuArray3DCreate_v2", cu.Array3DDescriptor(512, 256, 256, cu.FORMAT_FLOAT, 1))
    undo.append(lambda: cuda.cuArrayDestroy(made))


@route(piece=2 * MIB)
def small_array(cuda, undo):
    made = cuda.get("cuArrayCreate_v2", cu.ArrayDescriptor(512, 512, cu.FORMAT_FLOAT, 1))
    undo.append(lambda: cuda.cuArrayDestroy(made))


@route()
def mipmap(cuda, undo):
    made = cuda.get("cuMipmappedArrayCreate", cu.Array3DDescriptor(4096, 4096, 0, cu.FORMAT_FLOAT, 1), 4)
    undo.append(lambda: cuda.cuMipmappedArrayDestroy(made))


def allocating_graph(cuda, size=PIECE):
    """A graph that allocates and never frees, and the address."""
    stream, pointers = stream_for(cuda), []
    graph = cuda.capture(stream, lambda: pointers.append(cuda.alloc_async(size, stream)))
    return graph, pointers[0]


@route("cuGraphLaunch", "cuGraphLaunch_ptsz", "node", "uploaded")
def graph(cuda, undo, entry):
    if entry == "node":
        made = cuda.get("cuGraphCreate", 0)
        node = cu.AllocNodeParams(cu.PoolProps(cu.PINNED, 0, cu.ON_DEVICE, 0), size=PIECE)
        cuda.get("cuGraphAddMemAllocNode", made, None, 0, node)
        pointer = node.pointer
    else:
        made, pointer = allocating_graph(cuda)
    executable, stream = cuda.instantiate(made), stream_for(cuda, entry)
    if entry == "uploaded":
        cuda.cuGraphUpload(executable, stream)
    cuda.call(entry if entry.startswith("cu") else "cuGraphLaunch", executable, stream)
    undo.append(lambda: cuda.cuDeviceGraphMemTrim(0))
    free_later(cuda, undo, pointer)


@route(
    "cuGraphUpload", "cuGraphUpload_ptsz", "cuGraphInstantiateWithParams", "cuGraphInstantiateWithParams_ptsz"
)
def upload(cuda, undo, entry):
    # Graphs that have not run share their memory, so each must be larger than the last.
    made, _ = allocating_graph(cuda, count_up(cuda) * PIECE)
    undo.append(lambda: cuda.cuDeviceGraphMemTrim(0))
    if "Upload" in entry:
        cuda.call(entry, cuda.instantiate(made), stream_for(cuda, entry))
    else:
        cuda.get(entry, made, cu.InstantiateParams(UPLOAD_FLAG, stream_for(cuda, entry)))


@route("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")
def module(cuda, undo, entry):
    with tempfile.NamedTemporaryFile("w") as file:
        image = ptx.with_global(PIECE)
        print(image, file=file, flush=True)
        rest = (0, None, None) if entry.endswith("Ex") else ()
        made = cuda.get(entry, file.name if entry == "cuModuleLoad" else image, *rest)
    undo.append(lambda: cuda.cuModuleUnload(made))


@route(piece=STACK_STEP * THREADS)
def stack_limit(cuda, undo):
    cuda.cuCtxSetLimit(cu.LIMIT_STACK, KIB + count_up(cuda) * STACK_STEP)
    undo.append(lambda: cuda.cuCtxSetLimit(cu.LIMIT_STACK, KIB))


@route(
    "cuLaunchKernel",
    "cuLaunchKernel_ptsz",
    "cuLaunchKernelEx",
    "cuLaunchKernelEx_ptsz",
    "cuLaunchCooperativeKernel",
    "cuLaunchGrid",
    "library",
    "graph",
    "graph_update",
    piece=STACK_STEP * THREADS,
)
def frame(cuda, undo, entry):
    image, stream = ptx.with_frame(KIB + count_up(cuda) * STACK_STEP), stream_for(cuda, entry)
    deep = cuda.function("deep", image)
    undo.append(lambda: cuda.cuCtxSetLimit(cu.LIMIT_STACK, KIB))
    if entry == "library":
        cuda.launch(cuda.get("cuLibraryGetKernel", cuda.library(image), "deep"), stream=stream)
    elif entry == "graph":
        cuda.instantiate(cuda.capture(stream, lambda: cuda.launch(deep, stream=stream)))
    elif entry == "graph_update":
        made = cuda.get("cuGraphCreate", 0)
        node = cuda.add_kernel_node(made, cuda.function("empty"))
        executable = cuda.instantiate(made)
        cuda.cuGraphExecKernelNodeSetParams_v2(executable, node, cu.KernelNodeParams(deep, 1, 1, 1, 1, 1, 1))
        cuda.cuGraphLaunch(executable, stream)
    elif entry == "cuLaunchGrid":
        cuda.cuFuncSetBlockShape(deep, 1, 1, 1)
        cuda.cuLaunchGrid(deep, 1, 1)
    elif "Ex" in entry:
        cuda.call(entry, cu.LaunchConfig(1, 1, 1, 1, 1, 1, 0, stream), deep, None, None)
    else:
        cuda.launch(deep, stream=stream, entry=entry)


@route("cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4", piece=CONTEXT_BYTES)
def context(cuda, undo, entry):
    before = {"2": (), "3": (None, 0), "4": (None,)}[entry[-1]]
    made = cuda.get(entry, *before, 0, 0)
    cuda.get("cuCtxPopCurrent_v2")
    undo.append(lambda: cuda.cuCtxDestroy_v2(made))


def green_context(cuda, device=0):
    resource = c_ubyte * 1024
    whole, part = cuda.get("cuDeviceGetDevResource", device, ..., 1, kind=resource), resource()
    cuda.cuDevSmResourceSplitByCount(part, byref(c_uint(1)), whole, None, 0, 8)
    return cuda.get("cuGreenCtxCreate", cuda.get("cuDevResourceGenerateDesc", part, 1), device, 1)


def take(cuda, name, pieces=1):
    """Takes pieces until one is refused. Returns how many it got, and the last code."""
    function, variant, _ = ROUTES[name]
    undo = vars(cuda).setdefault("undo", [])
    for taken in range(pieces):
        if code := code_of(function, cuda, undo, *variant):
            return taken, code
    return pieces, 0


def fill(cuda, name):
    """Takes pieces until it is refused, or has 6 GiB."""
    return take(cuda, name, 6144 * MIB // ROUTES[name][2])


def give_back(cuda):
    cuda.cuCtxSynchronize()
    while cuda.undo:
        cuda.undo.pop()()
    cuda.cuCtxSynchronize()
    cuda.steps = 0
