#include <nlohmann/json.hpp>

#include "fusesim/base/numbers.hpp"
#include "fusesim/calibration/logs/readers.hpp"
#include "fusesim/calibration/logs/table_row.hpp"

// What rccl-tests writes with --output_file, as JSON or CSV: a record for each size, out of place and in place. Its
// "ranks" are processes, and its times are in microseconds.

namespace fusesim {
namespace {

/// A record's text under a key in lower case; "" if it has none.
using RcclRecord = std::function<std::string(const std::string& key)>;

void read_rccl_record(const RcclRecord& record, const std::string& place, const LogHints& hints,
                      MeasurementFile& file) {
  const auto count = [&](const std::string& key) {
    return record(key).empty() ? 1 : at_place(key, [&] { return parse_integer(record(key), 1, most_ranks); });
  };
  file.formats.insert("rccl-tests");
  file.times_whole_jobs = true;
  file.device = "cuda";
  if (record("inplace") != "0") return file.set_aside("only times out of place are used", place);
  if (number_in(record("wrong") + record("#wrong")) > 0)
    return file.set_aside("the benchmark found wrong numbers", place);
  const auto collective = collective_named_in(record("name") + record("collective"));
  if (!collective) return file.set_aside("a collective that fusesim does not have", place);
  const int64_t gpus_per_process = count("gpusperrank") * count("gpus");
  const int64_t ranks = count("ranks") * gpus_per_process;
  if (ranks > most_ranks) fail("it has more than {} ranks", most_ranks);
  const int64_t gpus_per_node = std::min(ranks, count("rankspernode") * gpus_per_process);
  // Some versions report the total number of processes as the number per node.
  constexpr int64_t largest_node = 8;
  const bool is_placed = record("ranks").empty() || (!record("rankspernode").empty() && gpus_per_node <= largest_node);
  add_timing(file,
             collective_run(*collective, static_cast<int>(ranks),
                            is_placed ? std::optional(static_cast<int>(gpus_per_node)) : hints.ranks_per_node, file),
             place, at_place("size", [&] { return parse_integer(record("size"), 0, int64_t{1} << 50); }),
             Microseconds(number_in(record("time")).value_or(-1)));
}

}  // namespace

void read_rccl_json(std::string_view text, const LogHints& hints, MeasurementFile& file) {
  // Some versions write a list, and others one record per line. Records are never nested.
  int index = 0;
  for (size_t begin = 0; (begin = text.find('{', begin)) != std::string_view::npos; ++begin) {
    const std::string place = fmt::format("{}: record {}", file.path, ++index);
    const size_t end = std::min(text.find('}', begin), text.size() - 1);
    at_place(place, [&] {
      read_json(text.substr(begin, end - begin + 1), [&](const Json& object) {
        Flags values;
        for (const auto& [key, value] : object.items())
          values[lower_case(key)] = value.is_null() ? "" : flag_text(value);
        read_rccl_record([&](const std::string& key) { return values[key]; }, place, hints, file);
      });
    });
  }
}

void read_rccl_table(std::string_view text, const LogHints& hints, MeasurementFile& file) {
  // In a build with MPI, each record has the nodes as its third column, but the header lacks that column.
  std::string whole(text);
  constexpr std::string_view short_header = "collective,ranks,rankspernode";
  const std::vector<std::string> lines = split(text.substr(0, 4096), "\n");
  const size_t at = whole.find(short_header);
  if (at != std::string::npos && lines.size() > 1 &&
      std::ranges::count(lines[1], ',') > std::ranges::count(lines[0], ','))
    whole.insert(at + short_header.find(','), ",nodes");
  const CsvTable table = parse_csv(whole, file.path, "inplace");
  for (const CsvRow& cells : table.rows) {
    const std::string place = fmt::format("{}:{}", file.path, cells.line);
    const TableRow row(table, cells);
    at_place(place,
             [&] { read_rccl_record([&](const std::string& key) { return row.text(key); }, place, hints, file); });
  }
}

}  // namespace fusesim
