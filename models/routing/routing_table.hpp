#pragma once

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// The limit on the rows that all ranks send together.
inline constexpr int64_t most_sent_rows = int64_t{1} << 26;

/// Fails unless the matrix has rows, all of one length, and its total is at most `most_sent_rows`.
void require_matrix(const CountMatrix& matrix);

/// Send counts from a table as people keep it: with titles, a header, indexes, labels and totals. Errors name `path`.
CountMatrix parse_routing_table(const std::string& text, const std::string& path);

}  // namespace fusesim
