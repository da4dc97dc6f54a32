#include "fusesim/calibration/logs/readers.hpp"
#include "fusesim/calibration/logs/table_row.hpp"

// InferSim's tables of DeepGEMM. A line times both grouped GEMMs of one rank's experts, in FP8 with block scales.
// DeepGEMM's benchmark gives each expert 0.7 to 1.3 times the mean rows.

namespace fusesim {
namespace {

void read_infersim_line(const TableRow& row, const Numbers& numbers, const std::string& place, MeasurementFile& file) {
  const bool is_prefill = row.text("batch-size-per-gpu").empty();
  const int64_t tokens = row.count(is_prefill ? "seq-len-per-gpu" : "batch-size-per-gpu");
  const int64_t hidden = row.count("hidden-size");
  const int64_t width = row.count("intermediate-size");
  const double rows = static_cast<double>(tokens) * static_cast<double>(row.count("topk"));
  for (const auto& [column, n, k] : {std::tuple{"up-proj-us", 2 * width, hidden}, {"down-proj-us", hidden, width}}) {
    file.add({place,
              "grouped-gemm",
              {{"dtype", "fp8-block"},
               {"uneven", "0.3"},
               {"layout", is_prefill ? "packed" : "masked"},
               {"experts", std::to_string(row.count("num-local-experts"))},
               {"m", fmt::format("{:.0f}", rows)},
               {"n", std::to_string(n)},
               {"k", std::to_string(k)}},
              Microseconds(numbers.real(row.text(column)))});
  }
}

}  // namespace

void read_infersim_table(std::string_view text, MeasurementFile& file) {
  const CsvTable table = parse_csv(text, file.path, "up-proj-us");
  if (table.rows.empty()) fail("{}: the table has a header and no rows", file.path);
  file.formats.insert("InferSim");
  const Numbers numbers(table, [](const std::string& column) { return column.ends_with("-us"); });
  for (const CsvRow& cells : table.rows) {
    const std::string place = fmt::format("{}:{}", file.path, cells.line);
    at_place(place, [&] { read_infersim_line({table, cells}, numbers, place, file); });
  }
}

}  // namespace fusesim
