# fusesim-bench writes measurements too, and is also built without the simulator.
file(GLOB log_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS logs/*.cpp)
add_library(fusesim_logs STATIC ${log_sources})
fusesim_compile_by_folder(fusesim_logs)
fusesim_expose_headers(fusesim_logs PUBLIC)
target_link_libraries(fusesim_logs PUBLIC fusesim_models PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(FUSESIM_SIMULATOR)
  fusesim_add_folder(EXCEPT ${log_sources})
  target_link_libraries(fusesim_calibration PUBLIC fusesim_logs fusesim_sim
                        PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
endif()
