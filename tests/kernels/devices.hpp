#pragma once

#include "fusesim/kernels/device/backend.hpp"
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {

/// A test that runs on each device, and is skipped with the reason where a GPU is missing.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string obstacle = error_of([&] { backend = kernels::open_backend(GetParam(), Seconds(60)); });
    ASSERT_TRUE(backend || GetParam() != "cpu") << obstacle;
    if (!backend) GTEST_SKIP() << obstacle;
  }

  std::unique_ptr<kernels::Backend> backend;
};

#define ON_EACH_DEVICE(suite) \
  INSTANTIATE_TEST_SUITE_P(Device, suite, testing::Values("cpu", "cuda"), [](const auto& each) { return each.param; })

}  // namespace fusesim::test
