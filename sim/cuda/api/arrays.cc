// Arrays and mipmaps.
#include <algorithm>
#include <bit>

#include "cuda/core/array.h"
#include "cuda/core/capture.h"

namespace sim::cuda {
namespace {

constexpr Bytes kRowAlignment = 512;
constexpr Bytes kRowsPerTile = 8;
constexpr Bytes kArrayAlignment = 64 * 1024;
constexpr Bytes kLongestSide = 131072;

Bytes channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      throw CUDA_ERROR_INVALID_VALUE;
  }
}

Array lay_out(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  Context& context = current_context().root();
  require(shape.Width > 0 && std::max({shape.Width, shape.Height, shape.Depth}) <= kLongestSide);
  require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  const Bytes pitch = round_up(shape.Width * shape.NumChannels * channel_bytes(shape.Format), kRowAlignment);
  const Bytes rows = shape.Height > 0 ? round_up(shape.Height, kRowsPerTile) : 1;
  return {context, shape, pitch, pitch * rows * std::max<Bytes>(shape.Depth, 1)};
}

void back(Array& array) {
  check_unsafe_call();
  if ((array.shape.Flags & (CUDA_ARRAY3D_DEFERRED_MAPPING | CUDA_ARRAY3D_SPARSE)) != 0) return;
  array.address = allocate(array.context, array.size, Region::Kind::kInternal);
}

void release(const Array& array) {
  require(!array.context.is_destroyed(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  remove_region(array.address);
}

void create(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const auto array = std::make_shared<Array>(lay_out(shape));
  require(handle != nullptr);
  back(*array);
  *handle = the<Arrays>().add(array);
}

CUDA_ARRAY3D_DESCRIPTOR next_level(CUDA_ARRAY3D_DESCRIPTOR shape) {
  const auto halve = [](size_t& side) { side = side > 1 ? side / 2 : side; };
  halve(shape.Width);
  halve(shape.Height);
  if ((shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) == 0) halve(shape.Depth);
  return shape;
}

CUDA_ARRAY_MEMORY_REQUIREMENTS requirements_of(const Array& array, CUdevice device) {
  gpu_of(device);
  require((array.shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0);
  return {round_up(array.size, kArrayAlignment), kArrayAlignment, {}};
}

}  // namespace

SIM_CUDA(cuArray3DCreate_v2, (CUarray * array, const CUDA_ARRAY3D_DESCRIPTOR* shape),
         create(array, in(shape)))
SIM_CUDA(cuArrayCreate_v2, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR* shape),
         create(array, {in(shape).Width, shape->Height, 0, shape->Format, shape->NumChannels, 0}))
SIM_CUDA(cuArray3DGetDescriptor_v2, (CUDA_ARRAY3D_DESCRIPTOR * shape, CUarray array),
         out(shape) = the<Arrays>().at(array)->shape)
SIM_CUDA(cuArrayGetMemoryRequirements,
         (CUDA_ARRAY_MEMORY_REQUIREMENTS * needs, CUarray array, CUdevice device),
         out(needs) = requirements_of(*the<Arrays>().at(array), device))
SIM_CUDA(cuMipmappedArrayGetMemoryRequirements,
         (CUDA_ARRAY_MEMORY_REQUIREMENTS * needs, CUmipmappedArray mipmap, CUdevice device),
         out(needs) = requirements_of(the<Mipmaps>().at(mipmap)->whole, device))

extern "C" {

CUresult cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR* flat, CUarray array) {
  return call(__func__, [&] {
    const auto shape = the<Arrays>().at(array)->shape;
    out(flat) = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
  });
}

CUresult cuArrayDestroy(CUarray array) {
  return call(__func__, [&] {
    release(*the<Arrays>().at(array));
    the<Arrays>().remove(array);
  });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned count) {
  return call(__func__, [&] {
    std::vector<Array> levels{lay_out(in(shape))};
    require(handle != nullptr);
    const auto mipmap = std::make_shared<Mipmap>(Mipmap{levels.front()});
    const Bytes most = std::bit_width(std::max({shape->Width, shape->Height, shape->Depth}));
    while (levels.size() < std::min<Bytes>(count, most)) {
      levels.push_back(lay_out(next_level(levels.back().shape)));
      mipmap->whole.size += levels.back().size;
    }
    back(mipmap->whole);
    CUdeviceptr address = mipmap->whole.address;
    for (Array& level : levels) {
      level.address = address;
      if (address != 0) address += level.size;
      mipmap->levels.push_back(the<Arrays>().add(std::make_shared<Array>(level)));
    }
    *handle = the<Mipmaps>().add(mipmap);
  });
}

CUresult cuMipmappedArrayGetLevel(CUarray* array, CUmipmappedArray handle, unsigned level) {
  return call(__func__, [&] {
    const auto mipmap = the<Mipmaps>().at(handle);
    require(level < mipmap->levels.size());
    out(array) = mipmap->levels[level];
  });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return call(__func__, [&] {
    const auto mipmap = the<Mipmaps>().at(handle);
    release(mipmap->whole);
    for (CUarray level : mipmap->levels) the<Arrays>().remove(level);
    the<Mipmaps>().remove(handle);
  });
}

}  // extern "C"
}  // namespace sim::cuda
