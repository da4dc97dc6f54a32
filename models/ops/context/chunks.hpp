#pragma once

#include "fusesim/base/range.hpp"

namespace fusesim {

/// How context parallelism shares out the positions of `batch` sequences. A rank has one chunk of each, or in a zigzag
/// an early and a late one, which evens out causal attention. Its rows are chunk after chunk, and within a chunk
/// sequence after sequence.
struct Chunks {
  int ranks = 1;
  int64_t batch = 1;
  int64_t seq = 1;
  bool is_zigzag = false;

  int count() const { return is_zigzag ? 2 : 1; }
  bool are_equal() const { return seq % (int64_t{ranks} * count()) == 0; }

  Range positions(int rank, int chunk) const {
    return Range{0, seq}.part(chunk == 0 ? rank : 2 * ranks - 1 - rank, int64_t{ranks} * count());
  }

  Range rows(int rank, int chunk) const {
    return Range{0, batch * positions(rank, chunk).size()}.shifted(chunk == 0 ? 0 : batch * positions(rank, 0).size());
  }

  int64_t rows_on(int rank) const { return rows(rank, count() - 1).end; }
  /// No rank has more rows.
  int64_t most_rows() const { return count() * rows(0, 0).size(); }

  /// The place of a rank's row among the rows of whole sequences.
  int64_t whole_row(int rank, int64_t row) const {
    const int chunk = rows(rank, 0).contains(row) ? 0 : 1;
    const Range own = positions(rank, chunk);
    row -= rows(rank, chunk).begin;
    return row / own.size() * seq + own.begin + row % own.size();
  }

  /// Calls `visit(own rows, rows of whole sequences)` for each chunk of each sequence on a rank.
  template <typename Visit>
  void for_each_run(int rank, const Visit& visit) const {
    for (int chunk = 0; chunk < count(); ++chunk) {
      for (int64_t sequence = 0; sequence < batch; ++sequence)
        visit(rows(rank, chunk).part(sequence, batch), positions(rank, chunk).shifted(sequence * seq));
    }
  }
};

}  // namespace fusesim
