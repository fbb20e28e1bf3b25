# ALIQUOT_SANITIZE instruments src/ and tests/. The simulator is left plain, as a real driver is.

set(ALIQUOT_SANITIZE "" CACHE STRING "What -fsanitize gets: address,undefined or thread")

# Libraries that are linked with -nodefaultlibs name the runtimes themselves.
set(ALIQUOT_IN_PROCESS_RUNTIME "-l:libstdc++.a -lgcc_eh -lgcc")
if(NOT ALIQUOT_SANITIZE)
  set(ALIQUOT_PROGRAM_RUNTIME -static-libstdc++ -static-libgcc)
elseif(ALIQUOT_SANITIZE STREQUAL "address,undefined")
  set(sanitizer_runtime libasan.so)
  string(APPEND ALIQUOT_IN_PROCESS_RUNTIME " -lasan -lubsan")
elseif(ALIQUOT_SANITIZE STREQUAL "thread")
  set(sanitizer_runtime libtsan.so)
  string(APPEND ALIQUOT_IN_PROCESS_RUNTIME " -ltsan")
else()
  message(FATAL_ERROR "ALIQUOT_SANITIZE is '${ALIQUOT_SANITIZE}'. Choose address,undefined or thread.")
endif()

function(sanitize_this_folder)
  if(ALIQUOT_SANITIZE)
    add_compile_options(-fsanitize=${ALIQUOT_SANITIZE} -fno-sanitize-recover=all -g1)
    add_link_options(-fsanitize=${ALIQUOT_SANITIZE})
  endif()
endfunction()

# The Python tests preload this link into their jobs.
if(ALIQUOT_SANITIZE)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${sanitizer_runtime} OUTPUT_VARIABLE runtime
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(CREATE_LINK ${runtime} ${PROJECT_BINARY_DIR}/sanitizer.so SYMBOLIC)
endif()
