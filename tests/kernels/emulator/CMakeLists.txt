# The tests of the kernels again, linked to an emulator. The linker prefers its definitions to those of nvcc's objects,
# the CUDA runtime and cuBLASLt.
find_package(Boost REQUIRED COMPONENTS context)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test-cuda-on-host ${sources} device_code.cu $<TARGET_OBJECTS:test-kernels>)
fusesim_compile_by_folder(test-cuda-on-host)
target_link_libraries(test-cuda-on-host PRIVATE fusesim_test_support fusesim_kernels Boost::context)
target_compile_options(test-cuda-on-host PRIVATE -O1)
set_target_properties(test-cuda-on-host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# A GPU faults on a misaligned access, where the host would not.
set_source_files_properties(device_code.cu PROPERTIES LANGUAGE CXX INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/include
  COMPILE_OPTIONS "-Wno-unknown-pragmas;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")

# Two slow tests and most random draws are left to a run by hand.
add_test(NAME kernels.CudaOnTheHost COMMAND test-cuda-on-host --gtest_filter=*/cuda:-*RowTile*:*OneToEightRanks*)
set_tests_properties(kernels.CudaOnTheHost PROPERTIES FAIL_REGULAR_EXPRESSION SKIPPED TIMEOUT ${seconds_a_test}
                     ENVIRONMENT "RC_PARAMS=seed=1 max_success=30")
