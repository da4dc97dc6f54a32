#include "fusesim/calibration/logs/readers.hpp"
#include "fusesim/calibration/logs/table_row.hpp"

// Vidur's profiles of one layer. A line has the times of its kernels on one rank, in milliseconds and fp16.

namespace fusesim {
namespace {

void read_vidur_line(const TableRow& row, const Numbers& numbers, const std::string& place, MeasurementFile& file) {
  const int64_t ranks = std::max<int64_t>(row.count("num-tensor-parallel-workers"), 1);
  const int64_t hidden = row.count("n-embd");
  const int64_t heads = std::max<int64_t>(row.count("n-head"), 1);
  const int64_t rotated = hidden / heads * (heads / ranks + std::max<int64_t>(row.count("n-kv-head") / ranks, 1));
  for (const auto& [kernel, column, width] : {std::tuple{"norm", "input-layernorm", hidden},
                                              {"rope", "attn-rope", rotated},
                                              {"activation", "mlp-act", row.count("n-expanded-embd") / ranks}}) {
    if (std::string_view(kernel) == "activation" && row.text("use-gated-mlp") != "true") continue;
    file.add({place,
              "pointwise",
              {{"kernel", kernel},
               {"dtype", "fp16"},
               {"tokens", std::to_string(row.count("num-tokens"))},
               {"hidden", std::to_string(width)}},
              Seconds(1e-3 * numbers.real(row.text(fmt::format("time-stats.{}.mean", column))))});
  }
}

}  // namespace

void read_vidur_table(std::string_view text, MeasurementFile& file) {
  const CsvTable table = parse_csv(text, file.path, "n-expanded-embd");
  if (table.rows.empty()) fail("{}: the table has a header and no rows", file.path);
  file.formats.insert("Vidur");
  const Numbers numbers(table, [](const std::string& column) { return column.starts_with("time-stats"); });
  for (const CsvRow& cells : table.rows) {
    const std::string place = fmt::format("{}:{}", file.path, cells.line);
    at_place(place, [&] { read_vidur_line({table, cells}, numbers, place, file); });
  }
}

}  // namespace fusesim
