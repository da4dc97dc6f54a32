#include "fusesim/kernels/cuda/peer_group.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim::kernels::cuda {

PeerGroup::PeerGroup(int ranks, int gpus, int64_t elements, DType dtype) {
  if (ranks > most_peers) fail("a group of {} GPUs; the limit is {}", ranks, most_peers);
  const int64_t pattern_size = std::min<int64_t>(elements, 1 << 20);
  const Tensor pattern = host_tensor(1, pattern_size, dtype);
  for (int rank = 0; rank < ranks; ++rank) {
    CudaKernels& own = streams_.emplace_back(rank % gpus);
    own.queue().use();
    load_all_reduce();
    const Matrix& row = inputs_.emplace_back(own.tensor(1, elements, dtype)).view;
    fill_random(pattern.view, rank);
    for (int64_t at = 0; at < elements; at += pattern_size) {
      own.copy_and_wait(pattern.view.data, row.at(0, at), std::min(pattern_size, elements - at) * bytes_of(dtype));
    }
    outputs_.push_back(own.tensor(1, elements, dtype));
    own.sum({}, flags_.emplace_back(own.tensor(1, flags_a_rank, DType::int32)).view);
  }
  finish();
}

void PeerGroup::all_reduce(int64_t elements, bool two_shot) {
  // Ranks that share a GPU must all fit on it at once.
  constexpr int blocks = 12;
  AllReduce problem{.ranks = ranks()};
  for (int rank = 0; rank < ranks(); ++rank) {
    problem.inputs[rank] = input(rank, elements);
    problem.outputs[rank] = output(rank, elements);
    problem.flags[rank] = reinterpret_cast<uint32_t*>(flags_[rank].view.data);
  }
  const bool shares = ranks() > 1 && streams_.back().queue().gpu() != ranks() - 1;
  for (int rank = 0; rank < ranks(); ++rank) {
    launch_all_reduce({streams_[rank].queue().use(), shares ? blocks : most_all_reduce_blocks}, problem, rank,
                      two_shot);
  }
}

void PeerGroup::finish() {
  for (const CudaKernels& stream : streams_) stream.queue().finish();
}

Seconds PeerGroup::time(const std::function<void()>& enqueue) {
  constexpr int calls = 20;
  constexpr Seconds to_queue_a_call_on_a_rank{30e-6};
  std::vector<std::pair<Event, Event>> marks;
  marks.reserve(streams_.size());
  for (const CudaKernels& stream : streams_)
    marks.emplace_back(stream.queue().new_event(true), stream.queue().new_event(true));
  for (const CudaKernels& stream : streams_) stream.queue().hold(to_queue_a_call_on_a_rank * calls * ranks());
  // The ranks' stalls end one after another, so an untimed call first synchronises them.
  enqueue();
  for (int rank = 0; rank < ranks(); ++rank) streams_[rank].queue().record(marks[rank].first);
  for (int call = 0; call < calls; ++call) enqueue();
  for (int rank = 0; rank < ranks(); ++rank) streams_[rank].queue().record(marks[rank].second);
  finish();
  Seconds longest{};
  for (const auto& [start, end] : marks) longest = std::max(longest, elapsed(start, end));
  return longest / calls;
}

}  // namespace fusesim::kernels::cuda
