#pragma once

#include <cstddef>
#include <functional>

namespace fusesim {

/// Calls `job` with each index below `count`, on all cores once that has proved worth it. Jobs begin in order, and none
/// begins after one has thrown. The exception of the lowest index is passed on, so the outcome is that of a plain loop.
/// Within a job, it is a plain loop. If the `things` have a name, they are counted as progress.
void for_each_on_cores(size_t count, const char* things, const std::function<void(size_t)>& job);

/// Says that this thread is one of several that fill the cores already.
void keep_to_one_core();

/// The jobs that `for_each_on_cores` would run at once.
size_t jobs_at_once();

}  // namespace fusesim
