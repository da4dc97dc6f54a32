file(GLOB common_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS common/*.cpp)
add_library(fusesim_command_common STATIC ${common_sources})
fusesim_compile_by_folder(fusesim_command_common)
fusesim_expose_headers(fusesim_command_common PUBLIC)
target_link_libraries(fusesim_command_common PUBLIC fusesim_models fusesim_traces $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The commands in execute/ go into fusesim-bench, which is also built without the simulator.
file(GLOB execute_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS execute/*.cpp)
add_library(fusesim_execute_commands STATIC ${execute_sources})
fusesim_compile_by_folder(fusesim_execute_commands)
target_link_libraries(fusesim_execute_commands PUBLIC fusesim_command_common PRIVATE fusesim_kernels fusesim_logs)

if(FUSESIM_SIMULATOR)
  fusesim_add_folder(EXCEPT ${common_sources} ${execute_sources})
  target_link_libraries(fusesim_commands PUBLIC fusesim_command_common fusesim_calibration)
endif()
