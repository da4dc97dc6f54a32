fusesim_add_folder()
target_link_libraries(fusesim_traces PUBLIC fusesim_base
                      PRIVATE SQLite::SQLite3 $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The table of kernel names is compiled in, as the built-in systems are.
file(READ kernel_names.json table)
file(CONFIGURE OUTPUT kernel_names.inc CONTENT "R\"json(@table@)json\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernel_names.json)
target_include_directories(fusesim_traces PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
