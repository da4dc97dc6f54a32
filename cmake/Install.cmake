include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The programs start each other, so they stay in one folder. In a wheel that lies inside the package.
set(program_folder ${CMAKE_INSTALL_BINDIR})
if(SKBUILD)
  set(program_folder fusesim/bin)
endif()
foreach(program fusesim fusesim-engine fusesim-bench fusesim-view fusesim-screenshot fusesim-mpi fusesim-png)
  if(TARGET ${program})
    install(TARGETS ${program} DESTINATION ${program_folder})
    # SimGrid, Dear ImGui or CUDA may lie where the loader does not look.
    set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endforeach()
if(SKBUILD OR NOT FUSESIM_SIMULATOR)
  return()
endif()

foreach(folder base traces models sim)
  install(TARGETS fusesim_${folder} EXPORT fusesim INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${folder} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fusesim FILES_MATCHING PATTERN *.hpp)
  target_compile_features(fusesim_${folder} INTERFACE cxx_std_20)
endforeach()
add_library(fusesim::fusesim ALIAS fusesim_sim)
set_target_properties(fusesim_sim PROPERTIES EXPORT_NAME fusesim)

# The commands, for a user's program that registers schedule functions. Of their headers only one is public.
install(TARGETS fusesim_logs fusesim_calibration fusesim_command_common fusesim_commands fusesim_cli fusesim_program
        EXPORT fusesim)
install(FILES cli/program.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fusesim/cli)
add_library(fusesim::program ALIAS fusesim_program)
set_target_properties(fusesim_program PROPERTIES EXPORT_NAME program)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fusesim)
install(EXPORT fusesim NAMESPACE fusesim:: FILE fusesim-targets.cmake DESTINATION ${package_folder})
configure_package_config_file(cmake/fusesim-config.cmake.in fusesim-config.cmake
                              INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_BINDIR)
write_basic_package_version_file(fusesim-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fusesim-config.cmake ${PROJECT_BINARY_DIR}/fusesim-config-version.cmake
        DESTINATION ${package_folder})

install(FILES cli/completions/fusesim.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME fusesim)
install(FILES cli/completions/_fusesim DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES cli/completions/fusesim.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(PROGRAMS benchmarks/torch_bench.py DESTINATION ${CMAKE_INSTALL_DOCDIR}/benchmarks)
