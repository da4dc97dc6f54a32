find_package(benchmark REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)

file(GLOB cuda_hosts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS cuda/*.cpp)
fusesim_add_folder(EXCEPT ${cuda_hosts})
target_link_libraries(fusesim_kernels PUBLIC fusesim_models fusesim_traces Threads::Threads
                      PRIVATE benchmark::benchmark nlohmann_json::nlohmann_json PkgConfig::Highway PkgConfig::OpenBLAS)
# Highway includes this file once for each instruction set.
set_property(SOURCE cpu/vector_kernels.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

# Threads start only here and in base/, so the other folders keep the objects of the usual build.
option(FUSESIM_SANITIZE_EXECUTORS "Build this folder, and all that links it, under ThreadSanitizer" OFF)
if(FUSESIM_SANITIZE_EXECUTORS)
  target_compile_options(fusesim_kernels PRIVATE -O1 -g1 PUBLIC -fsanitize=thread)
  target_compile_options(fusesim_base PRIVATE -O1 -g1 -fsanitize=thread)
  target_link_options(fusesim_base PUBLIC -fsanitize=thread)
  # Under a sanitizer, GCC 12 gives false warnings.
  set_target_properties(fusesim_base fusesim_kernels PROPERTIES COMPILE_WARNING_AS_ERROR OFF)
endif()

if(TARGET MPI::MPI_CXX)
  target_link_libraries(fusesim_kernels PRIVATE MPI::MPI_CXX)
  set_property(SOURCE cpu/postbox.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_WITH_MPI)
endif()

if(CMAKE_CUDA_COMPILER_LOADED)
  find_package(CUDAToolkit REQUIRED)
  file(GLOB cuda_kernels CONFIGURE_DEPENDS cuda/*.cu)
  target_sources(fusesim_kernels PRIVATE ${cuda_hosts} ${cuda_kernels})
  fusesim_compile_by_folder(fusesim_kernels)
  target_link_libraries(fusesim_kernels PUBLIC CUDA::cudart_static PRIVATE CUDA::cublasLt)
  set_property(SOURCE open_backend.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_WITH_CUDA)

  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    target_include_directories(fusesim_kernels SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_link_libraries(fusesim_kernels PRIVATE ${NCCL_LIBRARY})
    set_property(SOURCE cuda/peer_cases.cpp PROPERTY COMPILE_DEFINITIONS FUSESIM_WITH_NCCL)
  endif()
endif()
fusesim_compile_together(fusesim_kernels device numbers verify)
