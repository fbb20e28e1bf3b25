# ALIQUOT_SANITIZE instruments src/ and tests/. The simulator is left plain, as a real driver is.
#
# Clang instruments in half of GCC's time. The runtimes are GCC's, because jobs need them as shared libraries,
# and clang 14's shared one for threads crashes as it starts.

set(ALIQUOT_SANITIZE "" CACHE STRING "What -fsanitize gets: address,undefined or thread")

set(ALIQUOT_IN_PROCESS_RUNTIME "-l:libstdc++.a -lgcc_eh -lgcc")
if(NOT ALIQUOT_SANITIZE)
  set(ALIQUOT_PROGRAM_RUNTIME -static-libstdc++ -static-libgcc)
elseif(ALIQUOT_SANITIZE STREQUAL "address,undefined")
  set(sanitizer_runtimes asan ubsan)
elseif(ALIQUOT_SANITIZE STREQUAL "thread")
  set(sanitizer_runtimes tsan)
else()
  message(FATAL_ERROR "ALIQUOT_SANITIZE is '${ALIQUOT_SANITIZE}'. Choose address,undefined or thread.")
endif()

# The Python tests preload this link into their jobs.
if(ALIQUOT_SANITIZE)
  list(GET sanitizer_runtimes 0 name)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${name}.so OUTPUT_VARIABLE runtime
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(CREATE_LINK ${runtime} ${PROJECT_BINARY_DIR}/sanitizer.so SYMBOLIC)
endif()

function(sanitize_this_folder)
  if(ALIQUOT_SANITIZE)
    # A caller's wrong enum goes to the driver as it is. The other two need the shared C++ runtime.
    add_compile_options(-fsanitize=${ALIQUOT_SANITIZE} -fno-sanitize=enum,function,vptr
                        -fno-sanitize-recover=all -gline-tables-only)
    list(TRANSFORM sanitizer_runtimes PREPEND -l)
    add_link_options(${sanitizer_runtimes})
  endif()
endfunction()
