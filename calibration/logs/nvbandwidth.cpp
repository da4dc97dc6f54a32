#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// nvbandwidth, as text or with --json. Each test case prints a matrix in GB/s.

namespace fusesim {
namespace {

using CellRows = std::vector<std::vector<std::string>>;

void add_test_case(const std::string& name, const CellRows& cells, const std::string& place, MeasurementFile& file) {
  file.formats.insert("nvbandwidth");
  file.device = "cuda";
  const bool is_local = name == "device_local_copy";
  if (!is_local && name != "device_to_device_memcpy_read_ce" && name != "device_to_device_memcpy_write_ce")
    return file.set_aside("only the copy engine's copies within a GPU, and one way between two, are used", place);
  std::vector<Sample> rates;
  PairRates matrix{place};
  for (int row = 0; row < std::ssize(cells); ++row) {
    for (int column = 0; column < std::ssize(cells[row]); ++column) {
      const double rate = number_in(cells[row][column]).value_or(0);
      if (rate <= 0 || rate >= 1e6) continue;
      rates.push_back({rate * 1e9});
      if (row != column) matrix.rates[{row, column}] = rate * 1e9;
    }
  }
  if (rates.empty()) return file.set_aside("the test case was waived, or its matrix is cut off", place);
  if (!is_local && !matrix.rates.empty()) file.pair_rates.push_back(std::move(matrix));
  file.probes.push_back(
      {place, is_local ? "local-copy" : "pair-bandwidth", {{"value", fmt::format("{}", quantile(rates, 0.5))}}});
}

/// Strips the PCI address from a name such as "NVIDIA H100 80GB HBM3 (00000000:1b:00)".
std::string without_address(const std::string& device) { return std::string(trim(device.substr(0, device.find('(')))); }

}  // namespace

void read_nvbandwidth_log(const LogLines& lines, MeasurementFile& file) {
  std::vector<std::string> devices;
  for (size_t at = 0; at < lines.size(); ++at) {
    const std::vector<std::string>& words = lines[at].words;
    if (words.size() > 2 && words[0] == "device" && words[1].ends_with(':'))
      devices.push_back(without_address(join(std::span(words).subspan(2), " ")));
    if (words.size() != 2 || words[0] != "running" || at + 1 == lines.size() || !lines[at + 1].has("(gb/s)")) continue;
    // The column numbers follow the title, and each row begins with its row number.
    CellRows cells;
    for (size_t row = at + 3; row < lines.size() && count_in(lines[row].words.front()); ++row)
      cells.emplace_back(lines[row].words.begin() + 1, lines[row].words.end());
    add_test_case(words[1].substr(0, words[1].find('.')), cells, fmt::format("{}:{}", file.path, lines[at].number),
                  file);
    for (const std::string& device : devices) file.name_hardware(device);
  }
}

bool read_nvbandwidth_json(const Json& document, MeasurementFile& file) {
  if (!document.contains("nvbandwidth")) return false;
  const Json& run = document["nvbandwidth"];
  for (const Json& device : run.value("GPU Device list", Json::array())) {
    const std::string text = flag_text(device);
    file.name_hardware(without_address(text.substr(text.find(": ") + 1)));
  }
  for (const Json& test : run.at("testcases")) {
    CellRows cells;
    for (const Json& row : test.value("bandwidth_matrix", Json::array())) {
      cells.emplace_back();
      for (const Json& cell : row) cells.back().push_back(flag_text(cell));
    }
    const std::string name = test.at("name");
    add_test_case(name, cells, fmt::format("{}: {}", file.path, printable(name)), file);
  }
  return true;
}

}  // namespace fusesim
