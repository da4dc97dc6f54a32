#include "fusesim/sim/engine/worker.hpp"

#include <mutex>
#include <utility>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/sim/engine/bypass.hpp"
#include "fusesim/sim/engine/dispatcher.hpp"
#include "fusesim/sim/engine/engine_process.hpp"

namespace fusesim::engine {
namespace {

/// Loading SimGrid takes as long as twenty predictions, so engines wait here for the next call.
class IdleEngines {
 public:
  static IdleEngines& instance() {
    static IdleEngines engines;
    return engines;
  }

  std::unique_ptr<EngineProcess> take(const std::string& program) {
    for (const std::scoped_lock lock(mutex_); !idle_.empty();) {
      std::unique_ptr<EngineProcess> process = std::move(idle_.back());
      idle_.pop_back();
      if (process->program() == program && process->is_running()) return process;
    }
    return std::make_unique<EngineProcess>(program);
  }

  void keep(std::unique_ptr<EngineProcess> process) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(process));
  }

  void end_those_with_more_links_than(size_t links) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [links](const auto& process) { return process->links() > links; });
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<EngineProcess>> idle_;
};

}  // namespace

Worker::Worker() : Worker(sibling_program("fusesim-engine")) {}

Worker::Worker(std::string program) : program_(std::move(program)) {
  IdleEngines::instance().keep(IdleEngines::instance().take(program_));
}

Worker::~Worker() {
  // A large platform would hold its memory for as long as a notebook stays open.
  constexpr size_t most_links_kept = 10'000;
  IdleEngines::instance().end_those_with_more_links_than(most_links_kept);
}

std::vector<Span> Worker::run(const Plan& plan) {
  check_interruption();
  if (!plan.header.solves_every_flow) {
    Bypass bypass(nullptr);
    std::vector<Span> spans = dispatch(plan, bypass);
    if (!bypass.lacked_solver()) return spans;
  }
  std::unique_ptr<EngineProcess> process = IdleEngines::instance().take(program_);
  std::vector<Span> spans = process->run(plan);
  IdleEngines::instance().keep(std::move(process));
  return spans;
}

}  // namespace fusesim::engine
