# The program that compare.py runs under each launcher. It lies in lib/, so that a copy of the build has it.

find_package(Threads REQUIRED)
file(GLOB load_sources CONFIGURE_DEPENDS load/*.cc)
add_executable(bench_load ${load_sources})
target_include_directories(bench_load PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_load PRIVATE nvidia_headers Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(bench_load PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
set_target_properties(bench_load PROPERTIES OUTPUT_NAME load
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/aliquot-bench)
