find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

set(FUSESIM_MEASUREMENTS ${PROJECT_SOURCE_DIR}/../shared/data
    CACHE PATH "Public measurements; the tests that read them are skipped if the folder is missing")

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(fusesim_test_support STATIC ${support})
fusesim_compile_by_folder(fusesim_test_support)
target_compile_options(fusesim_test_support PRIVATE -O0)
fusesim_expose_headers(fusesim_test_support PUBLIC)
target_link_libraries(fusesim_test_support PUBLIC fusesim_models fusesim_traces GTest::gtest GTest::gmock rapidcheck)
target_compile_definitions(fusesim_test_support PRIVATE FUSESIM_SOURCE="${PROJECT_SOURCE_DIR}"
                           FUSESIM_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" FUSESIM_MEASUREMENTS="${FUSESIM_MEASUREMENTS}")

# Sanitizers slow some tests tenfold.
set(seconds_a_test 600)
if(CMAKE_CXX_FLAGS_DEBUG MATCHES fsanitize)
  set(seconds_a_test 3000)
endif()

foreach(folder ${FUSESIM_FOLDERS})
  # The commands are tested through their fronts, in cli/ and python/.
  if(folder STREQUAL commands OR (folder MATCHES "calibration|cli" AND NOT FUSESIM_SIMULATOR))
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    list(FILTER sources EXCLUDE REGEX /cuda_test.cpp$)
  endif()
  add_executable(test-${folder} ${sources})
  target_link_libraries(test-${folder} PRIVATE fusesim_test_support fusesim_${folder} nlohmann_json::nlohmann_json)
  fusesim_compile_by_folder(test-${folder})
  # Test code spends its time in the libraries, so compile it quickly.
  target_compile_options(test-${folder} PRIVATE -O0)
  set_target_properties(test-${folder} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(FUSESIM_SIMULATOR)
    add_dependencies(test-${folder} fusesim)
  endif()
  gtest_discover_tests(test-${folder} TEST_PREFIX ${folder}. DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT ${seconds_a_test})
endforeach()
target_link_libraries(test-traces PRIVATE SQLite::SQLite3)

if(CMAKE_CUDA_COMPILER_LOADED AND FUSESIM_SIMULATOR)
  add_subdirectory(kernels/emulator)
endif()

if(FUSESIM_SIMULATOR)
  add_executable(test-fuzz fuzz/readers.cpp fuzz/findings_test.cpp)
  target_link_libraries(test-fuzz PRIVATE fusesim_test_support)
  gtest_discover_tests(test-fuzz TEST_PREFIX fuzz. DISCOVERY_MODE PRE_TEST)
  target_compile_options(test-fuzz PRIVATE -O0)
  fusesim_compile_by_folder(test-fuzz)

  # scripts/test-install builds these against an installation. Here they are only for the linter.
  add_library(example-cpp OBJECT EXCLUDE_FROM_ALL ../examples/cpp/chunked_gather.cpp ../examples/cpp/push_function.cpp)
  target_link_libraries(example-cpp PRIVATE fusesim::program)
  set_target_properties(example-cpp PROPERTIES UNITY_BUILD OFF)

  # It links only with clang; the preset `fuzz` builds it.
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/readers.cpp fuzz/fuzzer.cpp)
  fusesim_expose_headers(fuzzer PRIVATE)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES UNITY_BUILD OFF)

  foreach(target test-fuzz fuzzer)
    target_link_libraries(${target} PRIVATE fusesim_calibration fusesim_kernels SQLite::SQLite3)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(${target} fusesim-engine)
  endforeach()
endif()

add_test(NAME layers.NoFoldersFormACycle COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-layers)
# No two of these folders include each other directly, but a subfolder closes the cycle.
set(tree ${CMAKE_CURRENT_BINARY_DIR}/cyclic-tree)
file(WRITE ${tree}/models/ops/moe/moe.cpp "#include \"fusesim/models/routing/batch.hpp\"\n")
file(WRITE ${tree}/models/routing/batch.cpp "#include \"fusesim/models/ops/query.hpp\"\n")
add_test(NAME layers.ACycleIsNamed COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-layers ${tree})
set_tests_properties(layers.ACycleIsNamed PROPERTIES PASS_REGULAR_EXPRESSION "models/ops.*models/routing.*include each other")
