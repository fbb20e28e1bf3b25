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
sanitize_this_folder()

add_layer(base)
add_layer(driver USES base)
add_layer(elf USES base)
add_layer(share USES base)
add_layer(memory USES driver share)
add_layer(compute USES driver share)
add_layer(park USES compute memory)
add_layer(adopt USES driver share)
add_layer(host USES driver elf share)
add_layer(container USES host)
add_layer(mps USES host)
add_layer(monitor USES host)
add_layer(node USES container monitor)
set_target_properties(aliquot_node PROPERTIES EXCLUDE_FROM_ALL ON)
add_layer(top USES monitor)
add_layer(doctor USES adopt monitor)
add_layer(profile USES monitor)
add_layer(cli USES container doctor mps profile top EXCEPT ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.cc)

target_link_libraries(aliquot_driver PUBLIC nvidia_headers)
add_dependencies(aliquot_driver driver_layer)

target_compile_definitions(aliquot_elf PUBLIC FMT_HEADER_ONLY)

find_package(Threads REQUIRED)
target_link_libraries(aliquot_host PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_executable(aliquot cli/main.cc)
target_compile_definitions(aliquot PRIVATE ALIQUOT_VERSION="${PROJECT_VERSION}")
target_link_libraries(aliquot PRIVATE aliquot_cli)
target_link_options(aliquot PRIVATE ${ALIQUOT_PROGRAM_RUNTIME} LINKER:--gc-sections)
set_target_properties(aliquot PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ALIQUOT_BIN_DIR})

# The program writes its own manual page and completions, so a cross build has none.
function(add_printed_file path)
  set(file ${PROJECT_BINARY_DIR}/share/${path})
  cmake_path(GET file PARENT_PATH folder)
  add_custom_command(OUTPUT ${file} DEPENDS aliquot
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND aliquot ${ARGN} > ${file}.new
    COMMAND ${CMAKE_COMMAND} -E rename ${file}.new ${file}
    VERBATIM)
  set(printed_files ${printed_files} ${file} PARENT_SCOPE)
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  add_printed_file(man/man1/aliquot.1 manual-page)
  add_printed_file(bash-completion/completions/aliquot completions bash)
  add_printed_file(zsh/site-functions/_aliquot completions zsh)
  add_printed_file(fish/vendor_completions.d/aliquot.fish completions fish)
  add_custom_target(manual_and_completions ALL DEPENDS ${printed_files})
endif()

add_subdirectory(trace)
target_link_libraries(aliquot_cli PUBLIC aliquot_trace_read)

add_subdirectory(shim)
add_subdirectory(profile/recorder)

if(ALIQUOT_NODE_PLUGIN)
  add_subdirectory(kube)
  add_subdirectory(node/hook)
endif()
