#include "memory/objects.h"

namespace aliquot::memory {
namespace {

// The driver tells an array's size only if its mapping is deferred. So this makes such a twin, which
// takes no memory. Zero where that cannot be done, or where the array itself takes none.
template <class Handle, class Create, class Ask, class Destroy>
Bytes size_of_twin(CUDA_ARRAY3D_DESCRIPTOR shape, CUdevice device, const Create& create, Ask& ask,
                   Destroy& destroy) {
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
  Handle twin = nullptr;
  if (create(&twin, &shape) != CUDA_SUCCESS) return 0;
  CUDA_ARRAY_MEMORY_REQUIREMENTS needs{};
  const Bytes size = ask(&needs, twin, device) == CUDA_SUCCESS ? to_bytes(needs.size) : 0;
  destroy(twin);
  return size > kPage / 2 ? round_up(size, kPage) : 0;  // Small ones share pages.
}

constexpr auto kUnknownSize = [](CUdevice) { return Bytes{0}; };

}  // namespace

template <class Handle, class Destroy>
CUresult Objects::create(Handle* handle, FunctionRef<Bytes(CUdevice)> predict, Call call,
                         Destroy& destroy_in_driver) {
  const Context* context = contexts_.current();
  if (context == nullptr || handle == nullptr) return call();
  Gpu& gpu = context->gpu;
  const Bytes predicted = predict(gpu.device());
  const Gpu::Measured made = gpu.measure(nullptr, predicted, call);
  if (made.result != CUDA_SUCCESS) return made.result;
  if (!made.fits) {
    const driver::RelaxedCapture relaxed;
    gpu.measure_release(nullptr, made.size,
                        [&] { return destroy_in_driver(std::exchange(*handle, nullptr)); });
    return gpu.refuse();
  }
  const std::scoped_lock lock(mutex_);
  objects_[*handle] = {context, made.size};
  return CUDA_SUCCESS;
}

CUresult Objects::create_shaped_array(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR& shape, Call call) {
  const auto predict = [&](CUdevice device) {
    const auto make = [](CUarray* twin, const auto* twin_shape) {
      return real::cuArray3DCreate_v2(twin, twin_shape);
    };
    return size_of_twin<CUarray>(shape, device, make, real::cuArrayGetMemoryRequirements,
                                 real::cuArrayDestroy);
  };
  return create(array, predict, call, real::cuArrayDestroy);
}

CUresult Objects::create_mipmap(CUmipmappedArray* mipmap, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned levels, Call call) {
  if (shape == nullptr) return call();
  const auto predict = [&](CUdevice device) {
    const auto make = [&](CUmipmappedArray* twin, const auto* twin_shape) {
      return real::cuMipmappedArrayCreate(twin, twin_shape, levels);
    };
    return size_of_twin<CUmipmappedArray>(*shape, device, make, real::cuMipmappedArrayGetMemoryRequirements,
                                          real::cuMipmappedArrayDestroy);
  };
  return create(mipmap, predict, call, real::cuMipmappedArrayDestroy);
}

CUresult Objects::load_module(CUmodule* module, Call call) {
  return create(module, kUnknownSize, call, real::cuModuleUnload);
}

CUresult Objects::load_library(CUlibrary* library, Call call) {
  return create(library, kUnknownSize, call, real::cuLibraryUnload);
}

CUresult Objects::destroy(const void* handle, Call call) {
  std::unique_lock lock(mutex_);
  auto entry = objects_.extract(handle);
  lock.unlock();
  // A library can be loaded before any context exists, and still take memory in one later.
  const Context* context = entry ? entry.mapped().context : contexts_.current();
  if (context == nullptr) return call();
  const CUresult result =
      context->gpu.measure_release(context->handle, entry ? entry.mapped().size : 0, call);
  if (result != CUDA_SUCCESS) {
    lock.lock();
    objects_.insert(std::move(entry));
  }
  return result;
}

void Objects::forget(const Context& context) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(objects_, [&](const auto& entry) {
    if (entry.second.context == &context) context.gpu.book().record(-entry.second.size);
    return entry.second.context == &context;
  });
}

}  // namespace aliquot::memory
