cmake_minimum_required(VERSION 3.22)
project(aliquot VERSION 0.1.0 LANGUAGES CXX ASM)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

option(ALIQUOT_TESTS "Build the tests" ON)
option(ALIQUOT_WERROR "Treat compiler warnings as errors" OFF)

add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections $<$<BOOL:${ALIQUOT_WERROR}>:-Werror>)

# The build tree has the installed layout, so bin/ and lib/ can be copied anywhere together.
set(ALIQUOT_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(ALIQUOT_LIB_DIR ${PROJECT_BINARY_DIR}/lib/aliquot)

include(cmake/NvidiaHeaders.cmake)

foreach(part codegen src sim)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
