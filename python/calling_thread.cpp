#include "calling_thread.hpp"

#include <pybind11/pybind11.h>

#include "fusesim/base/interrupt.hpp"

namespace fusesim {
namespace {

constexpr std::chrono::milliseconds moment{50};

}  // namespace

void CallingThread::run(std::function<void()> task) {
  const auto request = std::make_shared<Request>(Request{std::move(task)});
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  changed_.notify_all();
  while (!request->is_done) {
    check_interruption();
    changed_.wait_for(lock, moment);
  }
}

void CallingThread::finish() {
  const std::scoped_lock lock(mutex_);
  is_finished_ = true;
  changed_.notify_all();
}

// This avoids py::gil_scoped_release: when Python exits, retaking the GIL unwinds a daemon thread, and in a destructor
// that would abort the process.
void CallingThread::wait_unlocked() {
  PyThreadState* state = PyEval_SaveThread();
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, moment, [&] { return is_finished_ || !requests_.empty(); });
  lock.unlock();
  PyEval_RestoreThread(state);
}

void CallingThread::serve(const std::function<void()>& tick) {
  for (;;) {
    wait_unlocked();
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
    tick();
    std::unique_lock lock(mutex_);
    if (is_finished_) return;
    if (requests_.empty()) continue;
    const std::shared_ptr<Request> request = std::move(requests_.front());
    requests_.pop_front();
    lock.unlock();
    request->task();
    lock.lock();
    request->is_done = true;
    changed_.notify_all();
  }
}

}  // namespace fusesim
