#include "fusesim/models/ops/knob_flags.hpp"

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr int most_chunks = 1024;
constexpr int largest_tile_side = 65536;

std::vector<int64_t> parse_wave_groups(const std::string& text) {
  std::vector<int64_t> sizes;
  for (const std::string& size : split(text, "+")) sizes.push_back(parse_integer(size, 1, 1'000'000));
  if (sizes.empty() || sizes.size() > most_chunks) fail("give 1 to {} sizes, as in 1+2+4", most_chunks);
  return sizes;
}

/// One number gives the rows. A kernel's tile then has the usual width, and a collective's message whole rows.
Tile parse_tile(const std::string& text, const Op& op) {
  constexpr int64_t usual_columns = 256;
  if (text.find_first_of("xX") != std::string::npos) return parse_sides(text, largest_tile_side);
  return {parse_integer(text, 1, largest_tile_side), op.sizes.front() == "bytes" ? largest_dimension : usual_columns};
}

}  // namespace

void read_knobs(const Flags& flags, Query& query) {
  query.algorithm = static_cast<Algorithm>(parse_choice(flags, "algorithm", algorithm_names()).value_or(0));
  query.chunks = parse_count(flags, "chunks", 1, most_chunks);
  query.sms = parse_count(flags, "sms", 1, most_ranks);
  query.tile = parse_flag(flags, "tile", [&](const std::string& text) { return parse_tile(text, *query.op); });
  query.wave_groups = parse_flag(flags, "wave-groups", parse_wave_groups).value_or(std::vector<int64_t>{});
  if (query.chunks && !query.wave_groups.empty())
    fail("--wave-groups: --chunks gives equal groups; leave one of them out");
}

}  // namespace fusesim
