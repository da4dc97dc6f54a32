add_library(fusesim_cli STATIC command_line.cpp completion.cpp terminal_watch.cpp)
fusesim_compile_by_folder(fusesim_cli)
fusesim_expose_headers(fusesim_cli PUBLIC)
target_link_libraries(fusesim_cli PUBLIC fusesim_command_common PRIVATE $<BUILD_INTERFACE:CLI11::CLI11>)
target_compile_definitions(fusesim_cli PRIVATE FUSESIM_VERSION="${PROJECT_VERSION}")

add_executable(fusesim-bench bench_main.cpp)
target_link_libraries(fusesim-bench PRIVATE fusesim_cli fusesim_execute_commands)

if(FUSESIM_SIMULATOR)
  add_library(fusesim_program STATIC program.cpp)
  target_link_libraries(fusesim_program PUBLIC fusesim_cli fusesim_commands PRIVATE ${CMAKE_DL_LIBS})
  add_executable(fusesim main.cpp)
  target_link_libraries(fusesim PRIVATE fusesim_program)
  add_dependencies(fusesim fusesim-engine fusesim-bench)
endif()

if(FUSESIM_SIMULATOR AND TARGET MPI::MPI_CXX)
  add_executable(fusesim-mpi mpi_main.cpp)
  target_link_libraries(fusesim-mpi PRIVATE fusesim_cli fusesim_commands MPI::MPI_CXX)
  add_dependencies(fusesim fusesim-mpi)
endif()

if(TARGET fusesim-png)
  add_dependencies(fusesim fusesim-png)
endif()

if(TARGET fusesim_gui)
  add_executable(fusesim-view view_main.cpp)
  target_link_libraries(fusesim-view PRIVATE fusesim_cli fusesim_window)
  add_dependencies(fusesim fusesim-view)
endif()

option(FUSESIM_STANDALONE "Build for machines that may lack OpenGL; scripts/build-wheel sets this" OFF)
if(FUSESIM_STANDALONE)
  add_executable(fusesim-screenshot view_main.cpp)
  target_link_libraries(fusesim-screenshot PRIVATE fusesim_cli fusesim_no_window)
  target_link_options(fusesim-screenshot PRIVATE LINKER:--as-needed)
  # With MPI and CUDA these two compile apart from their folders. If they do so here too, ccache has those folders.
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/kernels/cpu/postbox.cpp ${PROJECT_SOURCE_DIR}/kernels/open_backend.cpp
               TARGET_DIRECTORY fusesim_kernels PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endif()

foreach(target fusesim_program fusesim fusesim-bench fusesim-mpi fusesim-view fusesim-screenshot)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  endif()
endforeach()
