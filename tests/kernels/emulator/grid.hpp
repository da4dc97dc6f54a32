#pragma once

#include <vector_types.h>

#include <cstdint>
#include <functional>

// The threads of a kernel, as fibers on one thread of the host.

namespace fusesim::emulator {

/// The built-in variables of the thread that is running.
struct Place {
  uint3 thread{};
  uint3 block{};
  uint3 block_size{};
  uint3 grid_size{};
};

inline Place here;

/// The time on all GPUs. It moves only between the streams' turns, so no test depends on the host's speed.
inline int64_t clock_ns = 0;

/// Work on a stream. A call takes it as far as it can go, and returns whether it is done. The next call starts it anew.
using Step = std::function<bool()>;

/// The step that runs `kernel` in every thread of a grid.
Step grid_of(unsigned blocks, unsigned threads, std::function<void()> kernel);

/// Pauses this thread until all threads of its block have come here.
void wait_for_block();

/// Pauses this thread until its stream's next turn.
void let_others_run();

/// Ends the process, for a fault that no status can report.
[[noreturn]] void die(const char* reason);

}  // namespace fusesim::emulator
