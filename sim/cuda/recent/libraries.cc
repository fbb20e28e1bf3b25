// Libraries and their kernels, which belong to no context.
#include "cuda/core/module.h"

namespace sim::cuda {
namespace {

void load(CUlibrary* handle, const Image& image) {
  require(handle != nullptr);
  *handle = the<Libraries>().add(std::make_shared<Library>(Library{image}));
}

void unload(CUlibrary handle) {
  const auto library = the<Libraries>().at(handle);
  for (const auto& [context, known] : library->modules) {
    if (const auto module = known.lock()) unload_module(Modules::handle_of(*module));
  }
  for (const auto& [name, kernel] : library->kernels) the<Kernels>().remove(kernel);
  the<Libraries>().remove(handle);
}

CUkernel kernel_of(Library& library, const char* name) {
  const Entry entry = entry_of(library.image, name);
  CUkernel& kernel = library.kernels[name];
  if (kernel == nullptr) kernel = the<Kernels>().add(std::make_shared<Kernel>(Kernel{library, name, entry}));
  return kernel;
}

std::shared_ptr<Module> loaded(CUlibrary library) {
  return module_in(current_context(), *the<Libraries>().at(library));
}

CUfunction function_for(const Kernel& kernel) {
  return Functions::handle_of(
      *function_of(*module_in(current_context(), kernel.library), kernel.name.c_str()));
}

}  // namespace

SIM_CUDA(cuLibraryLoadData,
         (CUlibrary * library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
          unsigned),
         load(library, image_at(image)))
SIM_CUDA(cuLibraryLoadFromFile,
         (CUlibrary * library, const char* path, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
          unsigned),
         load(library, image_in_file(path)))
SIM_CUDA(cuLibraryUnload, (CUlibrary library), unload(library))
SIM_CUDA(cuLibraryGetKernel, (CUkernel * kernel, CUlibrary library, const char* name),
         out(kernel) = kernel_of(*the<Libraries>().at(library), name))
SIM_CUDA(cuLibraryGetKernelCount, (unsigned* count, CUlibrary library),
         out(count) = the<Libraries>().at(library)->image.entries.size())
SIM_CUDA(cuLibraryGetModule, (CUmodule * module, CUlibrary library),
         out(module) = Modules::handle_of(*loaded(library)))
SIM_CUDA(cuLibraryGetGlobal, (CUdeviceptr * address, size_t* size, CUlibrary library, const char* name),
         find_global(*loaded(library), name, address, size))

SIM_CUDA(cuKernelGetFunction, (CUfunction * function, CUkernel kernel),
         out(function) = function_for(*the<Kernels>().at(kernel)))
SIM_CUDA(cuKernelGetLibrary, (CUlibrary * library, CUkernel kernel),
         out(library) = Libraries::handle_of(the<Kernels>().at(kernel)->library))
SIM_CUDA(cuKernelGetName, (const char** name, CUkernel kernel),
         out(name) = the<Kernels>().at(kernel)->name.c_str())

extern "C" CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                                         CUdevice device) {
  return call(__func__, [&] {
    gpu_of(device);
    out(value) = attribute_of(the<Kernels>().at(kernel)->entry, attribute);
  });
}

}  // namespace sim::cuda
