fusesim_add_folder()
target_link_libraries(fusesim_base PUBLIC fmt::fmt PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_BUILT_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
