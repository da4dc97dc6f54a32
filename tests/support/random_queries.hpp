#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/models/ops/query.hpp"

namespace fusesim::test {

/// Runs `property` on seeded random draws. If an expectation fails, the draws are shrunk and the test fails.
void for_all(const std::function<void()>& property);

// These may be called only within a property.
void expect(bool holds, const std::string& message);
int64_t draw(int64_t least, int64_t most);
std::string draw_one(const std::vector<std::string>& choices);

struct Drawing {
  bool even = false;   ///< Sizes divide evenly among the ranks.
  bool ample = false;  ///< No rank, chunk or wave is left without data.
  std::string op{};    ///< The op to draw, or empty for any. If it is set, a collective gets a small tensor.
};

/// A built-in system with random rates and wiring, as flags.
std::string draw_system();

/// An op with one of its schedules, a shape and a system, as query_of reads them.
std::string draw_query(const Drawing& drawing = {});

/// A step of that config, or else of one of the tiny models, with all its fusions fixed.
std::string draw_step(const std::string& config = "");

}  // namespace fusesim::test
