#include "fusesim/tests/kernels/emulator/grid.hpp"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

namespace fusesim::emulator {
namespace {

using boost::context::fiber;

struct Thread {
  fiber rest;  ///< Empty once the thread has returned.
  unsigned index = 0;
  bool is_at_barrier = false;
};

/// Where the running thread goes when it pauses, and why it pauses.
fiber scheduler;
bool pauses_at_barrier = false;

void pause(bool at_barrier) {
  pauses_at_barrier = at_barrier;
  scheduler = std::move(scheduler).resume();
}

class Block {
 public:
  /// A missing barrier may hide in one order of the threads, so blocks take turns to run theirs backwards.
  Block(Place place, const std::function<void()>& kernel) : place_(place), kernel_(&kernel) {
    static unsigned blocks_so_far = 0;
    is_backwards_ = ++blocks_so_far % 2 == 0;
  }

  /// Runs until all threads have returned, or those that have not are waiting for something outside the block.
  bool advance() {
    here = place_;
    for (Thread& thread : paused_) {
      if (thread.rest && !thread.is_at_barrier) resume(thread);
    }
    while (started_ < size()) resume(paused_.emplace_back(new_fiber()));
    while (at_barrier_ == size()) {
      at_barrier_ = 0;
      for (Thread& thread : paused_) resume(thread);
    }
    if (at_barrier_ > 0 && returned_ > 0) die("some threads of a block wait at a barrier that others never reach");
    return returned_ == size();
  }

 private:
  unsigned size() const { return place_.block_size.x; }

  /// One fiber runs thread after thread until one of them pauses, so most kernels need only one.
  fiber new_fiber() {
    // An odd size spreads the stacks over the sets of the cache.
    static const boost::context::pooled_fixedsize_stack stacks((16 << 10) + 320);
    return {std::allocator_arg, boost::context::pooled_fixedsize_stack(stacks), [this](fiber&& caller) {
              scheduler = std::move(caller);
              for (; started_ < size(); ++returned_) {
                here.thread.x = is_backwards_ ? size() - ++started_ : started_++;
                (*kernel_)();
              }
              return std::move(scheduler);
            }};
  }

  void resume(Thread& thread) {
    here.thread.x = thread.index;
    thread.rest = std::move(thread.rest).resume();
    thread.index = here.thread.x;
    thread.is_at_barrier = thread.rest && pauses_at_barrier;
    if (thread.is_at_barrier) ++at_barrier_;
  }

  Place place_;
  const std::function<void()>* kernel_;
  bool is_backwards_;
  unsigned started_ = 0;
  unsigned at_barrier_ = 0;
  unsigned returned_ = 0;
  std::vector<Thread> paused_;
};

}  // namespace

Step grid_of(unsigned blocks, unsigned threads, std::function<void()> kernel) {
  return [=, kernel = std::move(kernel), running = std::make_shared<std::vector<Block>>()] {
    if (running->empty()) {
      for (unsigned block = 0; block < blocks; ++block)
        running->emplace_back(Place{{}, {block, 0, 0}, {threads, 1, 1}, {blocks, 1, 1}}, kernel);
    }
    bool is_done = true;
    for (Block& block : *running) is_done &= block.advance();
    if (is_done) running->clear();
    return is_done;
  };
}

void wait_for_block() { pause(/*at_barrier=*/true); }

void let_others_run() { pause(/*at_barrier=*/false); }

void die(const char* reason) {
  std::fprintf(stderr, "CUDA emulator: %s\n", reason);
  std::abort();
}

}  // namespace fusesim::emulator
