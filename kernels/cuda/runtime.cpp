#include "fusesim/kernels/cuda/runtime.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/kernels/cuda/launches.hpp"

namespace fusesim::kernels::cuda {

void require(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) fail("CUDA failed to {}: {}", doing, cudaGetErrorString(status));
}

Queue::Queue(int gpu) : gpu_(gpu), stream_(nullptr, cudaStreamDestroy) {
  use();
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);
}

cudaStream_t Queue::use() const {
  require(cudaSetDevice(gpu_), "choose a GPU");
  return stream_.get();
}

Event Queue::new_event(bool timed) const {
  use();
  cudaEvent_t event = nullptr;
  require(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming), "make an event");
  return {event, cudaEventDestroy};
}

void Queue::record(const Event& event) const { require(cudaEventRecord(event.get(), use()), "record an event"); }

void Queue::wait(const Event& event) const { require(cudaStreamWaitEvent(use(), event.get(), 0), "wait for an event"); }

void Queue::hold(Seconds time) const { launch_occupier({use(), 1}, static_cast<int64_t>(time.count() * 1e9)); }

void Queue::finish() const { require(cudaStreamSynchronize(use()), "run a stream"); }

Graph::Graph(const Queue& lead, const std::vector<const Queue*>& others, const std::function<void()>& enqueue)
    : lead_(lead),
      start_(lead.new_event(true)),
      end_(lead.new_event(true)),
      executable_(nullptr, cudaGraphExecDestroy) {
  const Event fork = lead.new_event();
  std::vector<Event> joins;
  joins.reserve(others.size());
  for (const Queue* other : others) joins.push_back(other->new_event());

  // The capture mode is relaxed, since libraries may make calls that a stricter mode forbids.
  require(cudaStreamBeginCapture(lead.use(), cudaStreamCaptureModeRelaxed), "begin a graph");
  lead.record(fork);
  for (const Queue* other : others) other->wait(fork);
  enqueue();
  for (size_t index = 0; index < others.size(); ++index) {
    others[index]->record(joins[index]);
    lead.wait(joins[index]);
  }
  cudaGraph_t captured = nullptr;
  require(cudaStreamEndCapture(lead.use(), &captured), "end a graph");
  const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  require(cudaGraphInstantiateWithFlags(&executable, captured, 0), "build a graph");
  executable_.reset(executable);
  require(cudaGraphUpload(executable, lead.use()), "upload a graph");
}

Seconds Graph::replay() const {
  constexpr Seconds to_submit{500e-6};
  lead_.hold(to_submit);
  lead_.record(start_);
  require(cudaGraphLaunch(executable_.get(), lead_.use()), "launch a graph");
  lead_.record(end_);
  lead_.finish();
  return elapsed(start_, end_);
}

Seconds elapsed(const Event& from, const Event& to) {
  float milliseconds = 0;
  require(cudaEventElapsedTime(&milliseconds, from.get(), to.get()), "read a time");
  return Seconds(milliseconds / 1e3);
}

int attribute(cudaDeviceAttr which, int gpu) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, gpu), "describe a GPU");
  return value;
}

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    fail("there is no usable NVIDIA GPU here ({}); use --device cpu", cudaGetErrorString(status));
  return count;
}

bool connect_gpus(int gpus) {
  for (int gpu = 0; gpu < gpus; ++gpu) {
    require(cudaSetDevice(gpu), "choose a GPU");
    for (int peer = 0; peer < gpus; ++peer) {
      if (peer == gpu) continue;
      int can = 0;
      require(cudaDeviceCanAccessPeer(&can, gpu, peer), "ask for peer access");
      if (can == 0) return false;
      const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
      // Reading the error clears it, so that a library does not blame its next launch.
      cudaGetLastError();
      // Without NVSwitch, a GPU can have at most eight peers.
      if (status == cudaErrorTooManyPeers) return false;
      if (status != cudaErrorPeerAccessAlreadyEnabled) require(status, "open peer access");
    }
  }
  return true;
}

}  // namespace fusesim::kernels::cuda
