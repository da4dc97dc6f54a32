find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 REQUIRED)

pybind11_add_module(_core NO_EXTRAS calling_thread.cpp core.cpp schedule_binding.cpp)
fusesim_compile_by_folder(_core)
# pip puts pybind11 in a new folder for each build. With a copy in a fixed place, ccache knows the objects again.
file(COPY ${pybind11_INCLUDE_DIR}/pybind11 DESTINATION headers)
target_include_directories(_core SYSTEM BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/headers)
target_link_libraries(_core PRIVATE fusesim_commands)
# Another module in the process may hold another version of the same libraries.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(_core PRIVATE FUSESIM_VERSION="${PROJECT_VERSION}")
if(SKBUILD)
  install(TARGETS _core DESTINATION fusesim)
endif()
