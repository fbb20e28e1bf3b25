# ALIQUOT_SANITIZE instruments src/ and tests/. The simulator is left plain, as a real driver is.

set(ALIQUOT_SANITIZE "" CACHE STRING "What clang's -fsanitize gets: address,undefined or thread")

set(ALIQUOT_IN_PROCESS_RUNTIME "-l:libstdc++.a -lgcc_eh -lgcc")
if(NOT ALIQUOT_SANITIZE)
  set(ALIQUOT_PROGRAM_RUNTIME -static-libstdc++ -static-libgcc)
elseif(ALIQUOT_SANITIZE MATCHES "^(a)ddress,undefined$|^(t)hread$" AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(name libclang_rt.${CMAKE_MATCH_1}${CMAKE_MATCH_2}san-${CMAKE_SYSTEM_PROCESSOR}.so)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name} OUTPUT_VARIABLE sanitizer_runtime
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  # The Python tests preload this link into their jobs.
  file(CREATE_LINK ${sanitizer_runtime} ${PROJECT_BINARY_DIR}/sanitizer.so SYMBOLIC)
  # What is linked with -nodefaultlibs names the runtime itself.
  string(APPEND ALIQUOT_IN_PROCESS_RUNTIME " ${sanitizer_runtime}")
else()
  message(FATAL_ERROR "ALIQUOT_SANITIZE needs clang, and is address,undefined or thread, not '${ALIQUOT_SANITIZE}'.")
endif()

function(sanitize_this_folder)
  if(ALIQUOT_SANITIZE)
    # The last two need the shared C++ runtime's type information, which the libraries do not use.
    set(checks -fsanitize=${ALIQUOT_SANITIZE} -fno-sanitize=function,vptr)
    cmake_path(GET sanitizer_runtime PARENT_PATH folder)
    add_compile_options(${checks} -fno-sanitize-recover=all -gline-tables-only)
    add_link_options(${checks} -shared-libsan LINKER:-rpath,${folder})
  endif()
endfunction()
