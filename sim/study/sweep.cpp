#include "fusesim/sim/study/sweep.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr std::chrono::milliseconds moment{20};

std::string await(const SweepPeers& peers, int from, const std::function<void()>& tick) {
  for (;; tick()) {
    if (auto message = peers.poll(from)) return std::move(*message);
  }
}

Point await(Sweeper& sweeper, const std::function<void()>& tick) {
  for (;; tick()) {
    if (auto point = sweeper.poll()) return std::move(*point);
  }
}

void serve(const Study& study, int threads, const SweepPeers& peers) {
  const std::vector<std::string> words = split(await(peers, 0, [] {}), " ");
  if (words.at(0) != study.fingerprint()) fail("rank {} sees other systems or files than rank 0", peers.rank);
  const PointSet own =
      PointSet{std::stoul(words.at(1)), std::stoul(words.at(2)), std::stoul(words.at(3))}.part(peers.rank, peers.size);
  Sweeper sweeper(study, own, threads);
  for (size_t index = 0; index < own.size(); ++index) peers.send(0, pack(await(sweeper, [] {})));
}

}  // namespace

struct Sweeper::State {
  std::mutex mutex;
  std::condition_variable finished;
  std::map<size_t, Point> done;
  size_t begun = 0;
  size_t taken = 0;
  size_t count = 0;
  std::exception_ptr failure;
  std::vector<std::jthread> threads;

  void work(const Study& study, PointSet points) {
    std::unique_lock lock(mutex, std::defer_lock);
    try {
      Catalog catalog;
      engine::Worker worker;
      for (lock.lock(); begun < count;) {
        const size_t index = begun++;
        lock.unlock();
        Point point = evaluate(study, points[index], catalog, worker);
        lock.lock();
        done.emplace(index, std::move(point));
      }
    } catch (...) {
      if (!lock) lock.lock();
      failure = std::current_exception();
    }
    finished.notify_all();
  }
};

Sweeper::Sweeper(const Study& study, PointSet points, int threads) : state_(std::make_unique<State>()) {
  state_->count = points.size();
  for (size_t thread = 0; thread < std::min<size_t>(threads, points.size()); ++thread) {
    state_->threads.emplace_back([state = state_.get(), &study, points](std::stop_token end) {
      interruption = std::move(end);
      keep_to_one_core();
      state->work(study, points);
    });
  }
}

Sweeper::~Sweeper() {
  const std::scoped_lock lock(state_->mutex);
  state_->count = 0;
  for (std::jthread& thread : state_->threads) thread.request_stop();
}

std::optional<Point> Sweeper::poll() {
  check_interruption();
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  // Points are collected in bunches, since waking this thread for each would take a core from the others.
  if (!state.done.contains(state.taken) && !state.failure) state.finished.wait_for(lock, moment);
  if (state.failure) std::rethrow_exception(state.failure);
  auto next = state.done.extract(state.taken);
  if (next.empty()) return std::nullopt;
  ++state.taken;
  return std::move(next.mapped());
}

void sweep(const Study& study, PointSet points, int threads, const SweepPeers& peers,
           const std::function<void(Point)>& take, const std::function<void()>& tick) {
  if (peers.rank > 0) return serve(study, threads, peers);
  const std::string order =
      peers.size > 1 ? fmt::format("{} {} {} {}", study.fingerprint(), points.first, points.step, points.end) : "";
  for (int peer = 1; peer < peers.size; ++peer) peers.send(peer, order);
  Sweeper sweeper(study, points.part(0, peers.size), threads);
  auto next_tick = std::chrono::steady_clock::now();
  for (size_t index = 0; index < points.size(); ++index) {
    const auto owner = static_cast<int>(index % peers.size);
    take(owner == 0 ? await(sweeper, tick) : unpack(await(peers, owner, tick)).value());
    // Points that are quicker than a moment never make `await` tick.
    if (const auto now = std::chrono::steady_clock::now(); now >= next_tick) {
      tick();
      next_tick = now + moment;
    }
  }
}

}  // namespace fusesim
