#include "fusesim/kernels/cuda/cuda_cases.hpp"
#include "fusesim/kernels/cuda/peer_group.hpp"

#ifdef FUSESIM_WITH_NCCL
#include <nccl.h>
#endif

namespace fusesim::kernels::cuda {
namespace {

constexpr DType dtype = DType::bf16;
constexpr int64_t most_bytes = 256 << 20;

/// A list of cases that share one PeerGroup, which is made when the first case needs it.
class Cases {
 public:
  explicit Cases(int ranks) : ranks_(ranks), group_(std::make_shared<std::optional<PeerGroup>>()) {}

  /// `enqueue(group, elements)` queues one call on all ranks.
  void add(const std::string& name, const std::string& more, int64_t bytes,
           const std::function<void(PeerGroup&, int64_t)>& enqueue) {
    // Every rank's block is a whole number of vectors.
    const int64_t elements = bytes / bytes_of(dtype) / (8L * ranks_) * 8 * ranks_;
    const auto prepare = [group = group_, ranks = ranks_, elements, enqueue] {
      if (!*group) group->emplace(ranks, ranks, most_bytes / bytes_of(dtype), dtype);
      return [=] { return (*group)->time([&] { enqueue(**group, elements); }); };
    };
    const int64_t exact = elements * bytes_of(dtype);
    all.push_back(
        {fmt::format("{}/ranks:{}{}/bytes:{}", name, ranks_, more, exact), 0, static_cast<double>(exact), prepare});
  }

  std::vector<Case> all;

 private:
  int ranks_;
  std::shared_ptr<std::optional<PeerGroup>> group_;
};

void pull_from_next(PeerGroup& group, int64_t elements, int sms) {
  for (int rank = 0; rank < group.ranks(); ++rank) {
    CudaKernels& kernels = group.kernels(rank);
    const Matrix source = group.input((rank + 1) % group.ranks(), elements);
    kernels.limit_sms(sms);
    sms == 0 ? kernels.copy(source, group.output(rank, elements))
             : kernels.convert(source, group.output(rank, elements));
  }
}

#ifdef FUSESIM_WITH_NCCL

void require_nccl(ncclResult_t status) {
  if (status != ncclSuccess) fail("NCCL failed: {}", ncclGetErrorString(status));
}

class Nccl {
 public:
  Nccl() = default;
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() {
    for (ncclComm_t communicator : communicators_) ncclCommDestroy(communicator);
  }

  void enqueue(const std::string& op, PeerGroup& group, int64_t elements) {
    if (communicators_.empty()) {
      std::vector<ncclComm_t> made(group.ranks());
      require_nccl(ncclCommInitAll(made.data(), group.ranks(), nullptr));
      communicators_ = std::move(made);
    }
    require_nccl(ncclGroupStart());
    for (int rank = 0; rank < group.ranks(); ++rank) enqueue_rank(op, group, rank, elements);
    require_nccl(ncclGroupEnd());
  }

 private:
  void enqueue_rank(const std::string& op, PeerGroup& group, int rank, int64_t elements) {
    const Matrix in = group.input(rank, elements);
    const Matrix out = group.output(rank, elements);
    const int64_t block = elements / group.ranks();
    ncclComm_t own = communicators_[rank];
    cudaStream_t stream = group.kernels(rank).queue().use();
    if (op == "all-reduce")
      return require_nccl(ncclAllReduce(in.data, out.data, elements, ncclBfloat16, ncclSum, own, stream));
    if (op == "all-gather") return require_nccl(ncclAllGather(in.data, out.data, block, ncclBfloat16, own, stream));
    if (op == "reduce-scatter")
      return require_nccl(ncclReduceScatter(in.data, out.data, block, ncclBfloat16, ncclSum, own, stream));
    for (int peer = 0; peer < group.ranks(); ++peer) {
      require_nccl(ncclSend(in.at(0, peer * block), block, ncclBfloat16, peer, own, stream));
      require_nccl(ncclRecv(out.at(0, peer * block), block, ncclBfloat16, peer, own, stream));
    }
  }

  std::vector<ncclComm_t> communicators_;
};

void add_library(Cases& cases) {
  const auto nccl = std::make_shared<Nccl>();
  for (const std::string op : {"all-reduce", "all-gather", "reduce-scatter", "all-to-all"}) {
    for (int64_t bytes = 4096; bytes <= most_bytes; bytes *= 4) {
      cases.add(op, "", bytes, [nccl, op](PeerGroup& group, int64_t elements) { nccl->enqueue(op, group, elements); });
    }
  }
}

#else

void add_library(Cases& /*cases*/) {}

#endif

}  // namespace

std::vector<Case> peer_cases(int gpus) {
  Cases cases(std::min(gpus, most_peers));
  for (int64_t bytes = 4096; bytes <= most_bytes; bytes *= 4) {
    cases.add("peer-copy", "", bytes, [](PeerGroup& group, int64_t elements) { pull_from_next(group, elements, 0); });
  }
  for (const int sms : {1, 8, 16, 32}) {
    cases.add("sm-copy", fmt::format("/sms:{}", sms), 16 << 20,
              [sms](PeerGroup& group, int64_t elements) { pull_from_next(group, elements, sms); });
  }
  for (int64_t bytes = 4096; bytes <= 16 << 20; bytes *= 4) {
    for (const bool two_shot : {false, true}) {
      cases.add("all-reduce", two_shot ? "/algorithm:two-shot" : "/algorithm:one-shot", bytes,
                [two_shot](PeerGroup& group, int64_t elements) { group.all_reduce(elements, two_shot); });
    }
  }
  add_library(cases);
  return std::move(cases.all);
}

}  // namespace fusesim::kernels::cuda
