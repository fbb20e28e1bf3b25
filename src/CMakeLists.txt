# One static library for each layer. A layer includes only from those that it links.

function(add_layer name)
  cmake_parse_arguments(layer "" "" "USES;EXCEPT" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(REMOVE_ITEM sources ${layer_EXCEPT} "")
  add_library(aliquot_${name} STATIC ${sources})
  target_include_directories(aliquot_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  list(TRANSFORM layer_USES PREPEND aliquot_)
  target_link_libraries(aliquot_${name} PUBLIC ${layer_USES})
endfunction()

# Fortified calls would tie the in-process libraries to the build machine's glibc.
add_compile_options(-U_FORTIFY_SOURCE)

add_layer(base)
add_layer(driver USES base)
add_layer(elf USES base)
add_layer(share USES base)
add_layer(memory USES driver share)
add_layer(compute USES driver share)
add_layer(host USES driver elf share)
add_layer(monitor USES host)
add_layer(top USES monitor)
add_layer(cli USES top EXCEPT ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.cc)

target_link_libraries(aliquot_driver PUBLIC nvidia_headers)
add_dependencies(aliquot_driver driver_layer)

# Both are used as headers only, so the program needs neither at run time.
foreach(header CLI/App.hpp fmt/core.h)
  include(CheckIncludeFileCXX)
  string(MAKE_C_IDENTIFIER HAVE_${header} found)
  check_include_file_cxx(${header} ${found})
  if(NOT ${found})
    message(FATAL_ERROR "${header} is missing. ./dev build installs CLI11 and fmt.")
  endif()
endforeach()
target_compile_definitions(aliquot_elf PUBLIC FMT_HEADER_ONLY)

find_package(Threads REQUIRED)
target_link_libraries(aliquot_host PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_executable(aliquot cli/main.cc)
target_compile_definitions(aliquot PRIVATE ALIQUOT_VERSION="${PROJECT_VERSION}")
target_link_libraries(aliquot PRIVATE aliquot_cli)
target_link_options(aliquot PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
set_target_properties(aliquot PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ALIQUOT_BIN_DIR})

add_subdirectory(shim)
