fusesim_add_folder()
fusesim_compile_together(fusesim_models schedule hardware kernel_kinds collectives check)
target_link_libraries(fusesim_models PUBLIC fusesim_base PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The built-in systems are compiled in, so that the program finds them wherever it is.
file(GLOB systems CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/systems/*.json)
set(embed ${PROJECT_SOURCE_DIR}/cmake/EmbedSystems.cmake)
add_custom_command(
  OUTPUT builtin_systems.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${systems}" -DOUTPUT=builtin_systems.cpp -P ${embed}
  DEPENDS ${systems} ${embed}
  VERBATIM)
target_sources(fusesim_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin_systems.cpp)
