// Every kind of copy, each restated as a 3D one.
#include "cuda/core/node.h"

namespace sim::cuda {
namespace {

struct End {
  CUmemorytype type;
  const void* host = nullptr;
  CUdeviceptr device = 0;
  CUarray array = nullptr;
  size_t offset = 0;
};

End host(const void* pointer) { return {.type = CU_MEMORYTYPE_HOST, .host = pointer}; }
End device(CUdeviceptr address) { return {.type = CU_MEMORYTYPE_DEVICE, .device = address}; }
End unified(CUdeviceptr address) { return {.type = CU_MEMORYTYPE_UNIFIED, .device = address}; }
End array(CUarray handle, size_t offset) {
  return {.type = CU_MEMORYTYPE_ARRAY, .array = handle, .offset = offset};
}

End peer(CUdeviceptr address, CUcontext context) {
  context_at(context);
  return device(address);
}

CUDA_MEMCPY3D linear(const End& to, const End& from, size_t size) {
  CUDA_MEMCPY3D box{};
  box.srcMemoryType = from.type;
  box.srcHost = from.host;
  box.srcDevice = from.device;
  box.srcArray = from.array;
  box.srcXInBytes = from.offset;
  box.dstMemoryType = to.type;
  box.dstHost = const_cast<void*>(to.host);
  box.dstDevice = to.device;
  box.dstArray = to.array;
  box.dstXInBytes = to.offset;
  box.WidthInBytes = size;
  box.Height = box.Depth = 1;
  return box;
}

// For the 2D and peer structures, whose fields have the same names.
template <class Params>
CUDA_MEMCPY3D widened(const Params* params) {
  const Params& p = in(params);
  CUDA_MEMCPY3D box =
      linear({p.dstMemoryType, p.dstHost, p.dstDevice, p.dstArray, p.dstXInBytes},
             {p.srcMemoryType, p.srcHost, p.srcDevice, p.srcArray, p.srcXInBytes}, p.WidthInBytes);
  box.srcY = p.srcY;
  box.srcPitch = p.srcPitch;
  box.dstY = p.dstY;
  box.dstPitch = p.dstPitch;
  box.Height = p.Height;
  if constexpr (requires { p.Depth; }) {
    box.srcZ = p.srcZ;
    box.srcHeight = p.srcHeight;
    box.dstZ = p.dstZ;
    box.dstHeight = p.dstHeight;
    box.Depth = p.Depth;
  }
  return box;
}

void copy_now(const CUDA_MEMCPY3D& box) { copy(box, nullptr, Copying::kSynchronous); }
void copy_on(CUstream stream, const CUDA_MEMCPY3D& box) { copy(box, stream, Copying::kAsynchronous); }

void copy_batch(CUstream stream, const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes,
                size_t count) {
  require(to != nullptr && from != nullptr && sizes != nullptr && !stream_at(stream)->is_legacy());
  for (size_t i = 0; i < count; ++i) copy_on(stream, linear(unified(to[i]), unified(from[i]), sizes[i]));
}

}  // namespace

#define SIM_UNPACK(...) __VA_ARGS__

// The synchronous function, the asynchronous one, which also takes a stream, and their per-thread twins.
#define SIM_CUDA_COPY(name, version, parameters, box)     \
  SIM_CUDA_PTDS(name##version, parameters, copy_now(box)) \
  SIM_CUDA_PTSZ(name##Async##version, (SIM_UNPACK parameters, CUstream stream), copy_on(stream, box))

SIM_CUDA_COPY(cuMemcpy, , (CUdeviceptr to, CUdeviceptr from, size_t size),
              linear(unified(to), unified(from), size))
SIM_CUDA_COPY(cuMemcpyHtoD, _v2, (CUdeviceptr to, const void* from, size_t size),
              linear(device(to), host(from), size))
SIM_CUDA_COPY(cuMemcpyDtoH, _v2, (void* to, CUdeviceptr from, size_t size),
              linear(host(to), device(from), size))
SIM_CUDA_COPY(cuMemcpyDtoD, _v2, (CUdeviceptr to, CUdeviceptr from, size_t size),
              linear(device(to), device(from), size))
SIM_CUDA_COPY(cuMemcpyHtoA, _v2, (CUarray to, size_t at, const void* from, size_t size),
              linear(array(to, at), host(from), size))
SIM_CUDA_COPY(cuMemcpyAtoH, _v2, (void* to, CUarray from, size_t at, size_t size),
              linear(host(to), array(from, at), size))
SIM_CUDA_COPY(cuMemcpyPeer, ,
              (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size),
              linear(peer(to, to_context), peer(from, from_context), size))
SIM_CUDA_COPY(cuMemcpy2D, _v2, (const CUDA_MEMCPY2D* params), widened(params))
SIM_CUDA_COPY(cuMemcpy3D, _v2, (const CUDA_MEMCPY3D* params), in(params))
SIM_CUDA_COPY(cuMemcpy3DPeer, , (const CUDA_MEMCPY3D_PEER* params), widened(params))

SIM_CUDA_PTDS(cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D* params), copy_now(widened(params)))
SIM_CUDA_PTDS(cuMemcpyDtoA_v2, (CUarray to, size_t at, CUdeviceptr from, size_t size),
              copy_now(linear(array(to, at), device(from), size)))
SIM_CUDA_PTDS(cuMemcpyAtoD_v2, (CUdeviceptr to, CUarray from, size_t at, size_t size),
              copy_now(linear(device(to), array(from, at), size)))
SIM_CUDA_PTDS(cuMemcpyAtoA_v2, (CUarray to, size_t to_at, CUarray from, size_t from_at, size_t size),
              copy_now(linear(array(to, to_at), array(from, from_at), size)))

SIM_CUDA_PTSZ(cuMemcpyBatchAsync,
              (CUdeviceptr * to, CUdeviceptr* from, size_t* sizes, size_t count, CUmemcpyAttributes*, size_t*,
               size_t, size_t*, CUstream stream),
              copy_batch(stream, to, from, sizes, count))
#if CUDA_VERSION >= 13000
SIM_CUDA_PTSZ(cuMemcpyBatchAsync_v2,
              (CUdeviceptr * to, CUdeviceptr* from, size_t* sizes, size_t count, CUmemcpyAttributes*, size_t*,
               size_t, CUstream stream),
              copy_batch(stream, to, from, sizes, count))
#endif

}  // namespace sim::cuda
