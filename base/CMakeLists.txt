fusesim_add_folder(EXCEPT png_main.cpp)
target_link_libraries(fusesim_base PUBLIC fmt::fmt Threads::Threads PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB)
set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_BUILT_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# A wheel must not start programs from a folder that has the name of its builder's.
if(SKBUILD)
  set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_BUILT_PROGRAMS="")
endif()

# Only this small program links librsvg, so that the others start quickly.
if(FUSESIM_SIMULATOR)
  pkg_check_modules(Rsvg QUIET IMPORTED_TARGET librsvg-2.0>=2.52 cairo fontconfig)
  if(Rsvg_FOUND)
    add_executable(fusesim-png png_main.cpp)
    set_target_properties(fusesim-png PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(fusesim-png PRIVATE PkgConfig::Rsvg)
  else()
    message(WARNING "fusesim-png is not built, so --report writes HTML and SVG, but no PNG. It needs librsvg 2.52 or later.")
  endif()
endif()
