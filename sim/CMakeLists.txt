pkg_check_modules(SimGrid IMPORTED_TARGET GLOBAL simgrid=3.32)
if(NOT SimGrid_FOUND)
  message(FATAL_ERROR "fusesim needs SimGrid 3.32 exactly, as in Debian 12; later releases have another interface. "
                      "Run scripts/setup there, or build 3.32 and name its folder in CMAKE_PREFIX_PATH. "
                      "With -DFUSESIM_SIMULATOR=OFF only fusesim-bench is built, which needs no SimGrid.")
endif()
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

# Only the engine's own program links SimGrid.
set(engine_sources engine/engine_main.cpp engine/simgrid_fabric.cpp)
add_executable(fusesim-engine ${engine_sources} engine/bypass.cpp engine/dispatcher.cpp engine/wire.cpp)
set_target_properties(fusesim-engine PROPERTIES UNITY_BUILD OFF)
fusesim_expose_headers(fusesim-engine PRIVATE)
# It shares the cost models' formula for the clock, which is all in a header.
target_include_directories(fusesim-engine PRIVATE $<TARGET_PROPERTY:fusesim_models,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(fusesim-engine PRIVATE PkgConfig::SimGrid)

fusesim_add_folder(EXCEPT ${engine_sources})
target_link_libraries(fusesim_sim PUBLIC fusesim_models fusesim_traces Threads::Threads
                      PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(fusesim_sim SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
