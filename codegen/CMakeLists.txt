# Generates the driver layer into generated/ of the build tree. Sources include it as "generated/NAME".

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(GLOB generator CONFIGURE_DEPENDS *.py annotations.toml exports/*.txt)
set(codegen ${Python3_EXECUTABLE} -B -m codegen --compiler ${CMAKE_CXX_COMPILER})

set(nvml_outputs ${generated}/nvml_refusals.h)
foreach(api cuda nvml)
  list(APPEND ${api}_outputs ${generated}/${api}_known.h)
  list(APPEND ${api}_outputs ${generated}/${api}_functions.h ${generated}/${api}_hooks.cc
       ${generated}/${api}_stubs.S ${generated}/${api}_exports.map ${generated}/${api}_arguments.h
       ${generated}/${api}_schema.cc ${generated}/${api}_traced.cc ${generated}/${api}_traced_stubs.S)
  add_custom_command(
    OUTPUT ${${api}_outputs}
    COMMAND ${codegen} ${api} ${${api}_header} --output ${generated}
    DEPENDS ${generator} ${${api}_header}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Generating the driver layer from ${api}.h"
    VERBATIM)
  add_custom_command(
    OUTPUT ${api}_is_classified
    COMMAND ${codegen} ${api} ${${api}_header} --check
    COMMAND ${CMAKE_COMMAND} -E touch ${CMAKE_CURRENT_BINARY_DIR}/${api}_is_classified
    DEPENDS ${generator} ${${api}_header}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Checking that every function of ${api}.h is classified"
    VERBATIM)
endforeach()

add_custom_target(driver_layer DEPENDS ${cuda_outputs} ${nvml_outputs})
add_custom_target(classification DEPENDS cuda_is_classified nvml_is_classified)
