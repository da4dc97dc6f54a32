#include "fusesim/tests/kernels/emulator/streams.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "fusesim/base/random.hpp"

namespace fusesim::emulator {

/// Steps that run in order: a stream's, or those that a graph has captured from one stream.
struct Lane {
  std::vector<Step> steps;
  size_t next = 0;

  bool is_done() const { return next == steps.size(); }
};

/// One recording of an event.
struct Mark {
  int64_t reached_ns = -1;
  int capture = 0;            ///< The number of the capture that it belongs to, or 0.
  std::vector<size_t> after;  ///< In a capture, how many pieces of work on each lane come before it.
};

struct Captured {
  std::vector<Lane> lanes;
  std::vector<std::shared_ptr<Mark>> marks;
};

}  // namespace fusesim::emulator

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUstream_st {
  int gpu = fusesim::emulator::current_gpu;
  fusesim::emulator::Lane queued;
  int captured_lane = -1;
  std::vector<size_t> after;  ///< As in a mark.
};

struct CUevent_st {
  int gpu = 0;
  bool is_timed = false;
  std::shared_ptr<fusesim::emulator::Mark> last;
};

struct CUgraph_st : fusesim::emulator::Captured {};
struct CUgraphExec_st : fusesim::emulator::Captured {};
// NOLINTEND(readability-identifier-naming)

namespace fusesim::emulator {
namespace {

std::vector<Lane*> all_queued;

/// The capture that is under way, if it has streams. The first of them began it.
struct {
  int number = 0;
  std::vector<cudaStream_t> streams;
  Captured graph;
} capture;

/// Each lane in turn runs until it has to wait. Returns whether all are done.
bool take_turns(std::vector<Lane*> lanes) {
  static Random random(1);
  bool are_done = true;
  for (; !lanes.empty(); lanes.pop_back()) {
    std::swap(lanes[random.bits() % lanes.size()], lanes.back());
    Lane& lane = *lanes.back();
    while (!lane.is_done() && lane.steps[lane.next]()) ++lane.next;
    are_done &= lane.is_done();
  }
  clock_ns += 1'000'000;
  return are_done;
}

void finish(Lane& lane) {
  while (!lane.is_done()) take_turns(all_queued);
  lane = {};
}

bool is_capturing(cudaStream_t stream) { return stream->captured_lane >= 0; }

void join_capture(cudaStream_t stream) {
  stream->captured_lane = static_cast<int>(capture.streams.size());
  capture.streams.push_back(stream);
  capture.graph.lanes.emplace_back();
  for (cudaStream_t member : capture.streams) member->after.resize(capture.streams.size());
}

void append(cudaStream_t stream, Step step) {
  Lane& lane = is_capturing(stream) ? capture.graph.lanes[stream->captured_lane] : stream->queued;
  lane.steps.push_back(std::move(step));
}

}  // namespace

cudaError_t submit(cudaStream_t stream, Step step) {
  if (stream->gpu != current_gpu) return cudaErrorInvalidResourceHandle;
  if (is_capturing(stream)) ++stream->after[stream->captured_lane];
  append(stream, std::move(step));
  return cudaSuccess;
}

void finish_all() {
  for (Lane* lane : all_queued) finish(*lane);
}

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  all_queued.push_back(&(*stream)->queued);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (is_capturing(stream)) return cudaErrorStreamCaptureUnsupported;
  finish(stream->queued);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  finish(stream->queued);
  std::erase(all_queued, &stream->queued);
  if (is_capturing(stream)) capture.streams.clear();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{current_gpu, (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->gpu != stream->gpu) return cudaErrorInvalidResourceHandle;
  event->last = std::make_shared<Mark>(-1, is_capturing(stream) ? capture.number : 0, stream->after);
  if (is_capturing(stream)) capture.graph.marks.push_back(event->last);
  append(stream, [mark = event->last] {
    mark->reached_ns = clock_ns += 1000;
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  // CUDA takes an event that was never recorded as reached, which no caller of ours means.
  if (!event->last) die("a stream waits for an event that was never recorded");
  const Mark& mark = *event->last;
  if (mark.capture == 0 && is_capturing(stream)) return cudaErrorStreamCaptureIsolation;
  if (mark.capture != 0) {
    if (mark.capture != capture.number || capture.streams.empty()) return cudaErrorCapturedEvent;
    if (!is_capturing(stream)) join_capture(stream);
    for (size_t lane = 0; lane < mark.after.size(); ++lane)
      stream->after[lane] = std::max(stream->after[lane], mark.after[lane]);
  }
  append(stream, [awaited = event->last] { return awaited->reached_ns >= 0; });
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed || !start->last || !end->last || start->gpu != end->gpu)
    return cudaErrorInvalidResourceHandle;
  if (start->last->capture != 0 || end->last->capture != 0) return cudaErrorCapturedEvent;
  if (start->last->reached_ns < 0 || end->last->reached_ns < 0) return cudaErrorNotReady;
  *ms = static_cast<float>(end->last->reached_ns - start->last->reached_ns) / 1e6F;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!capture.streams.empty()) return cudaErrorIllegalState;
  capture = {.number = capture.number + 1};
  join_capture(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (stream->captured_lane != 0) return cudaErrorStreamCaptureUnmatched;
  for (cudaStream_t member : capture.streams) {
    const int lane = member->captured_lane;
    if (stream->after[lane] != member->after[lane]) return cudaErrorStreamCaptureUnjoined;
  }
  for (cudaStream_t member : capture.streams) {
    member->captured_lane = -1;
    member->after.clear();
  }
  capture.streams.clear();
  *graph = new CUgraph_st{std::move(capture.graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{static_cast<const Captured&>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return submit(stream, [executable] {
    std::vector<Lane*> lanes;
    lanes.reserve(executable->lanes.size());
    for (Lane& lane : executable->lanes) lanes.push_back(&lane);
    if (!take_turns(lanes)) return false;
    for (Lane* lane : lanes) lane->next = 0;
    for (const auto& mark : executable->marks) mark->reached_ns = -1;
    return true;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace fusesim::emulator
