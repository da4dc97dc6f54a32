# Lets `target` and what links to it include this folder's headers as "fusesim/<folder>/...", and no other folder's.
# So an include that the layout does not allow fails to compile.
function(fusesim_expose_headers target scope)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root}/fusesim)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/fusesim/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} $<BUILD_INTERFACE:${root}>)
endfunction()

# With CMAKE_UNITY_BUILD, each subfolder of `target`'s sources, with the folders in it, is compiled as one file, since
# most of the time goes into the standard headers. So its files must not share private names. clang's analyser looks
# into such a file only if its name holds "UnifiedSource".
function(fusesim_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH path)
    string(REGEX MATCH "^[a-z_]+/" subfolder ${path})
    string(REPLACE / "" subfolder "${subfolder}")
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP UnifiedSource_${subfolder})
  endforeach()
endfunction()

# Compiles more subfolders in the file of the `first`, since a small one alone would be mostly headers.
function(fusesim_compile_together target first)
  get_target_property(sources ${target} SOURCES)
  list(JOIN ARGN "|" others)
  list(FILTER sources INCLUDE REGEX "^(${others})/")
  set_property(SOURCE ${sources} PROPERTY UNITY_GROUP UnifiedSource_${first})
endfunction()

# Makes the library fusesim_<folder> of every source in this folder, but for those after EXCEPT.
function(fusesim_add_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" EXCEPT)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
  list(REMOVE_ITEM sources "" ${arg_EXCEPT})
  add_library(fusesim_${folder} STATIC ${sources})
  fusesim_compile_by_folder(fusesim_${folder})
  fusesim_expose_headers(fusesim_${folder} PUBLIC)
endfunction()
