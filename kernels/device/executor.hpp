#pragma once

#include "fusesim/base/error.hpp"
#include "fusesim/kernels/numbers/matrix.hpp"
#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::kernels {

/// A task's start and end, measured from the start of the run.
struct TaskSpan {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

struct Execution {
  Seconds time{};                            ///< The time of the slowest rank.
  std::vector<std::vector<TaskSpan>> spans;  ///< The spans by rank and task; may be empty unless requested.
};

/// Holds the buffers of a schedule's ranks, and interprets their tasks. It knows nothing of ops. Buffers other than
/// inputs start with every bit set, which most dtypes read as NaN.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// The ranks whose buffers this process holds.
  virtual Range own_ranks() const = 0;

  /// These copy between a buffer and a packed matrix in host memory.
  virtual void write(int rank, int buffer, const Matrix& values) = 0;
  virtual Tensor read(int rank, int buffer) = 0;

  /// Runs every task once. All processes of a run call it together.
  virtual Execution run(bool with_spans) = 0;
};

/// The programs of all ranks, with their promises.
using Programs = std::vector<Program>;

Programs programs_of(const Schedule& schedule);

}  // namespace fusesim::kernels
