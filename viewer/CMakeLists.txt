# Only gui/ needs Dear ImGui. The layout is built and tested everywhere.
file(GLOB gui_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS gui/*.cpp)
fusesim_add_folder(EXCEPT ${gui_sources})
target_link_libraries(fusesim_viewer PUBLIC fusesim_sim)
if(NOT FUSESIM_WINDOW)
  return()
endif()

# conda-forge and vcpkg describe Dear ImGui to CMake, and Debian to pkg-config.
find_package(imgui QUIET)
if(imgui_FOUND)
  pkg_check_modules(Gui QUIET IMPORTED_TARGET glfw3 gl stb)
else()
  pkg_check_modules(Gui QUIET IMPORTED_TARGET imgui glfw3 gl stb)
endif()
if(NOT Gui_FOUND)
  message(STATUS "Dear ImGui, GLFW, OpenGL or stb is missing, so fusesim-view is not built")
  return()
endif()
add_library(fusesim_gui STATIC ${gui_sources})
fusesim_compile_by_folder(fusesim_gui)
target_link_libraries(fusesim_gui PUBLIC fusesim_viewer
                      PRIVATE $<TARGET_NAME_IF_EXISTS:imgui::imgui> PkgConfig::Gui nlohmann_json::nlohmann_json)
