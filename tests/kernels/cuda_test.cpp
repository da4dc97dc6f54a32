#include "fusesim/kernels/cuda/peer_group.hpp"
#include "fusesim/kernels/verify/reference.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using namespace kernels;

void expect_sums(cuda::PeerGroup& group, int64_t elements) {
  std::vector<double> sums(elements);
  for (int rank = 0; rank < group.ranks(); ++rank) {
    const Tensor input = group.kernels(rank).download(group.input(rank, elements));
    for (int64_t at = 0; at < elements; ++at) sums[at] += value_at(input.view, 0, at);
  }
  for (int rank = 0; rank < group.ranks(); ++rank) {
    const Tensor out = group.kernels(rank).download(group.output(rank, elements));
    for (int64_t at = 0; at < elements; ++at) {
      ASSERT_NEAR(value_at(out.view, 0, at), sums[at], 2 * rounding_error(DType::bf16, sums[at]) + 1e-6)
          << "rank " << rank << " at " << at;
    }
  }
}

TEST(CudaAllReduce, SumOverRanksAgainAndAgain) {
  int gpus = 0;
  const std::string obstacle = error_of([&] { gpus = cuda::count_gpus(); });
  if (gpus == 0) GTEST_SKIP() << obstacle;
  if (!cuda::connect_gpus(gpus)) gpus = 1;
  for (const int ranks : {2, 3, 4}) {
    for (const bool two_shot : {false, true}) {
      const int64_t elements = 8L * ranks * 12345;
      cuda::PeerGroup group(ranks, gpus, elements, DType::bf16);
      for (int call = 0; call < 3; ++call) group.all_reduce(elements, two_shot);
      group.finish();
      expect_sums(group, elements);
    }
  }
}

}  // namespace
}  // namespace fusesim::test
