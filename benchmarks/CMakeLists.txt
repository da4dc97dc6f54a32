find_package(benchmark REQUIRED)
set(CMAKE_UNITY_BUILD OFF)

add_executable(benchmark-engine engine_benchmark.cpp)
target_link_libraries(benchmark-engine PRIVATE fusesim_sim benchmark::benchmark PkgConfig::SimGrid)

add_executable(benchmark-layout layout_benchmark.cpp)
target_link_libraries(benchmark-layout PRIVATE fusesim_viewer benchmark::benchmark)
set_target_properties(benchmark-layout PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(benchmark-studies study_benchmark.cpp)
target_include_directories(benchmark-studies PRIVATE ${PROJECT_BINARY_DIR}/include/tests)
target_link_libraries(benchmark-studies PRIVATE fusesim_sim benchmark::benchmark)

add_executable(benchmark-nsight nsight_benchmark.cpp)
target_link_libraries(benchmark-nsight PRIVATE fusesim_traces benchmark::benchmark)
target_compile_definitions(benchmark-nsight PRIVATE FUSESIM_EXPORT_SQL="${CMAKE_CURRENT_SOURCE_DIR}/nsight_export.sql")

foreach(target benchmark-engine benchmark-studies benchmark-nsight)
  fusesim_expose_headers(${target} PRIVATE)
  target_compile_definitions(${target} PRIVATE FUSESIM_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(${target} fusesim)
endforeach()
