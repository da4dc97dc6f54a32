# Only gui/ needs Dear ImGui. The layout is built and tested everywhere.
file(GLOB gui_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS gui/*.cpp)
fusesim_add_folder(EXCEPT ${gui_sources})
target_link_libraries(fusesim_viewer PUBLIC fusesim_commands)
if(NOT FUSESIM_WINDOW)
  return()
endif()

# Later releases of Dear ImGui read keys through another interface.
pkg_check_modules(Gui QUIET IMPORTED_TARGET imgui=1.86 glfw3>=3.3 gl stb)
if(NOT Gui_FOUND)
  message(WARNING "fusesim-view is not built, but all else is. The viewer needs Dear ImGui 1.86 exactly, as in Debian 12, "
                  "and GLFW 3.3 or later, OpenGL and stb, all known to pkg-config. -DFUSESIM_WINDOW=OFF silences this.")
  return()
endif()
list(REMOVE_ITEM gui_sources gui/window.cpp gui/no_window.cpp)
add_library(fusesim_gui STATIC ${gui_sources})
fusesim_compile_by_folder(fusesim_gui)
target_link_libraries(fusesim_gui PUBLIC fusesim_viewer PRIVATE PkgConfig::Gui nlohmann_json::nlohmann_json)

# A program links one of these two.
add_library(fusesim_window OBJECT gui/window.cpp)
add_library(fusesim_no_window OBJECT EXCLUDE_FROM_ALL gui/no_window.cpp)
foreach(target fusesim_window fusesim_no_window)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(${target} PUBLIC fusesim_gui PRIVATE PkgConfig::Gui)
endforeach()
