# scripts/build-wheel has SimGrid's own CMakeLists.txt include this file. SimGrid's source is not changed.
set(minimal-bindings ON CACHE BOOL "")
foreach(feature ns3 smpi fortran python lto)
  set(enable_${feature} OFF CACHE BOOL "")
endforeach()
add_compile_options(-O2 -g0 -w)
add_link_options(LINKER:--no-undefined)

# As one file, SimGrid compiles several times as fast. Each source has a default log category, which gets its own name.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_UNIQUE_ID SOURCE_ID)
add_compile_definitions($<$<COMPILE_LANGUAGE:CXX>:_simgrid_log_category__default=SOURCE_ID>)
# Four of these share private names with others, and xbt_main.cpp sets a macro for its headers. C is quick alone.
file(GLOB_RECURSE c_sources src/*.c)
set_source_files_properties(src/dag/loaders.cpp src/plugins/host_energy.cpp src/plugins/link_energy.cpp
                            src/plugins/link_load.cpp src/xbt/xbt_main.cpp ${c_sources}
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
