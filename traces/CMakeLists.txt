fusesim_add_folder()
target_link_libraries(fusesim_traces PUBLIC fusesim_base PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
