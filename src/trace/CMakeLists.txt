# record/ runs inside the job and only copies memory. read/ runs in the aliquot program and does the rest.

set(schemas ${PROJECT_BINARY_DIR}/generated/cuda_schema.cc ${PROJECT_BINARY_DIR}/generated/nvml_schema.cc)
set_source_files_properties(${schemas} PROPERTIES GENERATED ON)
add_library(aliquot_trace STATIC snapshot.cc ${schemas})
target_link_libraries(aliquot_trace PUBLIC aliquot_base PRIVATE nvidia_headers)
add_dependencies(aliquot_trace driver_layer)

foreach(part record read)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.cc)
  add_library(aliquot_trace_${part} STATIC ${sources})
  target_link_libraries(aliquot_trace_${part} PUBLIC aliquot_trace)
endforeach()
target_link_libraries(aliquot_trace_read PUBLIC aliquot_host)
