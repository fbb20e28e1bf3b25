// Modules and their functions.
#include "cuda/core/module.h"

namespace sim::cuda {
namespace {

void load(CUmodule* handle, const Image& image) {
  Context& context = current_context();
  require(handle != nullptr);
  *handle = Modules::handle_of(*load_module(context, image));
}

void enumerate(CUfunction* functions, unsigned room, Module& module) {
  require(functions != nullptr);
  for (const auto& [name, entry] : module.image.entries) {
    if (room-- == 0) return;
    *functions++ = Functions::handle_of(*function_of(module, name.c_str()));
  }
}

}  // namespace

SIM_CUDA(cuModuleLoad, (CUmodule * module, const char* path), load(module, image_in_file(path)))
SIM_CUDA(cuModuleLoadData, (CUmodule * module, const void* image), load(module, image_at(image)))
SIM_CUDA(cuModuleLoadDataEx, (CUmodule * module, const void* image, unsigned, CUjit_option*, void**),
         load(module, image_at(image)))
SIM_CUDA(cuModuleLoadFatBinary, (CUmodule * module, const void* image), load(module, image_at(image)))
SIM_CUDA(cuModuleUnload, (CUmodule module), unload_module(module))
SIM_CUDA(cuModuleGetLoadingMode, (CUmoduleLoadingMode * mode), out(mode) = CU_MODULE_LAZY_LOADING)
SIM_CUDA(cuModuleGetFunction, (CUfunction * function, CUmodule module, const char* name),
         out(function) = Functions::handle_of(*function_of(*the<Modules>().at(module), name)))
SIM_CUDA(cuModuleGetFunctionCount, (unsigned* count, CUmodule module),
         out(count) = the<Modules>().at(module)->image.entries.size())
SIM_CUDA(cuModuleEnumerateFunctions, (CUfunction * functions, unsigned room, CUmodule module),
         enumerate(functions, room, *the<Modules>().at(module)))
SIM_CUDA(cuModuleGetGlobal_v2, (CUdeviceptr * address, size_t* size, CUmodule module, const char* name),
         find_global(*the<Modules>().at(module), name, address, size))

SIM_CUDA(cuFuncGetAttribute, (int* value, CUfunction_attribute attribute, CUfunction function),
         out(value) = attribute_of(the<Functions>().at(function)->entry, attribute))
SIM_CUDA(cuFuncGetModule, (CUmodule * module, CUfunction function),
         out(module) = the<Functions>().at(function)->module)
SIM_CUDA(cuFuncGetName, (const char** name, CUfunction function),
         out(name) = the<Functions>().at(function)->name.c_str())

// None of these changes how long a simulated kernel runs, so they only check the handle.
SIM_CUDA(cuFuncLoad, (CUfunction function), the<Functions>().at(function))
SIM_CUDA(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute, int), the<Functions>().at(function))
SIM_CUDA(cuFuncSetCacheConfig, (CUfunction function, CUfunc_cache), the<Functions>().at(function))
SIM_CUDA(cuFuncSetBlockShape, (CUfunction function, int, int, int), the<Functions>().at(function))
SIM_CUDA(cuFuncSetSharedSize, (CUfunction function, unsigned), the<Functions>().at(function))
SIM_CUDA(cuParamSetSize, (CUfunction function, unsigned), the<Functions>().at(function))

}  // namespace sim::cuda
