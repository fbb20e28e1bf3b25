// The 32-bit API of before CUDA 3.2. It needs a context of its own kind, which no longer fits on a card.
#include "cuda/core/driver.h"

#define SIM_CUDA_32_BIT(name, ...) SIM_CUDA(name, (__VA_ARGS__), CUDA_ERROR_INVALID_CONTEXT)

using Pointer = CUdeviceptr_v1;

SIM_CUDA(cuCtxCreate, (CUcontext*, unsigned, CUdevice), CUDA_ERROR_OUT_OF_MEMORY)

SIM_CUDA_32_BIT(cuMemGetInfo, unsigned*, unsigned*)
SIM_CUDA_32_BIT(cuMemAlloc, Pointer*, unsigned)
SIM_CUDA_32_BIT(cuMemAllocPitch, Pointer*, unsigned*, unsigned, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemAllocHost, void**, unsigned)
SIM_CUDA_32_BIT(cuMemFree, Pointer)
SIM_CUDA_32_BIT(cuMemGetAddressRange, Pointer*, unsigned*, Pointer)
SIM_CUDA_32_BIT(cuMemHostGetDevicePointer, Pointer*, void*, unsigned)
SIM_CUDA_32_BIT(cuModuleGetGlobal, Pointer*, unsigned*, CUmodule, const char*)
SIM_CUDA_32_BIT(cuArrayCreate, CUarray*, const CUDA_ARRAY_DESCRIPTOR_v1*)
SIM_CUDA_32_BIT(cuArray3DCreate, CUarray*, const CUDA_ARRAY3D_DESCRIPTOR_v1*)

SIM_CUDA_32_BIT(cuMemcpyHtoD, Pointer, const void*, unsigned)
SIM_CUDA_32_BIT(cuMemcpyDtoH, void*, Pointer, unsigned)
SIM_CUDA_32_BIT(cuMemcpyDtoD, Pointer, Pointer, unsigned)
SIM_CUDA_32_BIT(cuMemcpyDtoA, CUarray, unsigned, Pointer, unsigned)
SIM_CUDA_32_BIT(cuMemcpyAtoD, Pointer, CUarray, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemcpyAtoA, CUarray, unsigned, CUarray, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemcpyHtoDAsync, Pointer, const void*, unsigned, CUstream)
SIM_CUDA_32_BIT(cuMemcpyDtoHAsync, void*, Pointer, unsigned, CUstream)
SIM_CUDA_32_BIT(cuMemcpyDtoDAsync, Pointer, Pointer, unsigned, CUstream)
SIM_CUDA_32_BIT(cuMemcpy2D, const CUDA_MEMCPY2D_v1*)
SIM_CUDA_32_BIT(cuMemcpy2DUnaligned, const CUDA_MEMCPY2D_v1*)
SIM_CUDA_32_BIT(cuMemcpy2DAsync, const CUDA_MEMCPY2D_v1*, CUstream)
SIM_CUDA_32_BIT(cuMemcpy3D, const CUDA_MEMCPY3D_v1*)
SIM_CUDA_32_BIT(cuMemcpy3DAsync, const CUDA_MEMCPY3D_v1*, CUstream)

SIM_CUDA_32_BIT(cuMemsetD8, Pointer, unsigned char, unsigned)
SIM_CUDA_32_BIT(cuMemsetD16, Pointer, unsigned short, unsigned)
SIM_CUDA_32_BIT(cuMemsetD32, Pointer, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemsetD2D8, Pointer, unsigned, unsigned char, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemsetD2D16, Pointer, unsigned, unsigned short, unsigned, unsigned)
SIM_CUDA_32_BIT(cuMemsetD2D32, Pointer, unsigned, unsigned, unsigned, unsigned)
