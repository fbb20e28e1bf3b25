#pragma once

#include "memory/contexts.h"

namespace aliquot::memory {

// Charges arrays, mipmaps, modules and libraries: things with a handle, whose size only the driver knows.
// One that turns out not to fit is destroyed again.
class Objects {
 public:
  explicit Objects(Contexts& contexts) : contexts_(contexts) {}

  // For the two- and three-dimensional descriptors, legacy ones too.
  template <class Descriptor>
  CUresult create_array(CUarray* array, const Descriptor* descriptor, Call call) {
    if (descriptor == nullptr) return call();
    CUDA_ARRAY3D_DESCRIPTOR shape{descriptor->Width,  descriptor->Height,      0,
                                  descriptor->Format, descriptor->NumChannels, 0};
    if constexpr (requires { descriptor->Depth; }) {
      shape.Depth = descriptor->Depth;
      shape.Flags = descriptor->Flags;
    }
    return create_shaped_array(array, shape, call);
  }

  CUresult create_mipmap(CUmipmappedArray* mipmap, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels,
                         Call call);
  CUresult load_module(CUmodule* module, Call call);
  CUresult load_library(CUlibrary* library, Call call);
  CUresult destroy(const void* handle, Call call);

  void forget(const Context& context);

 private:
  struct Object {
    const Context* context;
    Bytes size;
  };

  CUresult create_shaped_array(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR& shape, Call call);

  template <class Handle, class Destroy>
  CUresult create(Handle* handle, FunctionRef<Bytes(CUdevice)> predict, Call call,
                  Destroy& destroy_in_driver);

  Contexts& contexts_;
  std::mutex mutex_;
  std::unordered_map<const void*, Object> objects_;
};

}  // namespace aliquot::memory
