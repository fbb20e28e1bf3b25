# The libraries that stand in for the driver's, inside other people's processes.

set(generated ${PROJECT_BINARY_DIR}/generated)

function(name_library target file)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
    LIBRARY_OUTPUT_DIRECTORY ${ALIQUOT_LIB_DIR} SKIP_BUILD_RPATH ON)
endfunction()

function(add_shim api file)
  cmake_parse_arguments(shim "" "" "SOURCES;USES" ${ARGN})
  set(outputs ${generated}/${api}_hooks.cc ${generated}/${api}_stubs.S)
  set_source_files_properties(${outputs} PROPERTIES GENERATED ON)
  add_library(shim_${api} SHARED exports.cc ${shim_SOURCES} ${outputs})
  add_dependencies(shim_${api} driver_layer)
  target_link_libraries(shim_${api} PRIVATE ${shim_USES})
  # nodelete: the thread and the exit handler outlive a dlclose.
  target_link_options(shim_${api} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--version-script=${generated}/${api}_exports.map,--hash-style=gnu,-Bsymbolic
    LINKER:--gc-sections,--as-needed,--no-undefined,-z,nodelete)
  name_library(shim_${api} ${file}.so.1)

  # The loader matches a preloaded library by its SONAME, so the unversioned name needs one of its own.
  add_library(shim_${api}_unversioned SHARED unversioned.cc)
  target_link_options(shim_${api}_unversioned PRIVATE -nostdlib LINKER:--no-as-needed,-rpath,$ORIGIN)
  target_link_libraries(shim_${api}_unversioned PRIVATE shim_${api})
  name_library(shim_${api}_unversioned ${file}.so)
endfunction()

add_shim(cuda libcuda SOURCES cuda_hooks.cc cuda_routes.cc tenant.cc USES aliquot_compute aliquot_memory)
add_shim(nvml libnvidia-ml SOURCES nvml_hooks.cc nvml_routes.cc USES aliquot_driver aliquot_share)
