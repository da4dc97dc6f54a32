#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace fusesim {

/// Says where a buffer lies in a tensor of the unsharded problem, so that `run` can fill and compare both alike.
struct Shard {
  static constexpr int64_t nowhere = -1;

  std::string tensor;
  int64_t elements = 0;  ///< Those of the whole tensor.
  /// An element's index in the whole tensor, from its index in the buffer; `nowhere` if it is padding.
  std::function<int64_t(int64_t)> whole_index;
};

}  // namespace fusesim
