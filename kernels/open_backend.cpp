#include "fusesim/kernels/open_backend.hpp"

#include "fusesim/base/text.hpp"
#include "fusesim/kernels/cpu/cpu_backend.hpp"
#include "fusesim/kernels/cuda/cuda_backend.hpp"

namespace fusesim::kernels {

#ifndef FUSESIM_WITH_CUDA
std::unique_ptr<Backend> open_cuda(Seconds /*timeout*/) {
  fail("this fusesim was built without CUDA; put nvcc on the path, remove build/ and build from source");
}
#endif

std::unique_ptr<Backend> open_backend(const std::string& device, Seconds timeout) {
  return at_place("--device", [&] {
    return index_of_name("device", device, std::vector<std::string>{"cpu", "cuda"}) == 0 ? open_cpu(timeout)
                                                                                         : open_cuda(timeout);
  });
}

}  // namespace fusesim::kernels
