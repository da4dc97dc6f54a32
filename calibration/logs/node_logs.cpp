#include <span>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// p2pBandwidthLatencyTest and `nvidia-smi topo -m`: each prints a matrix with a cell for every pair of a node's GPUs.

namespace fusesim {
namespace {

constexpr size_t most_gpus = 128;

struct Matrix {
  size_t gpus = 0;
  std::vector<std::string> between_peers;
};

/// Reads the rows at the start of `lines`, which begin with `label` followed by 0, 1, 2 and so on.
Matrix read_matrix(std::span<const LogLine> lines, const std::string& label, size_t gpus) {
  Matrix matrix{gpus};
  for (size_t row = 0; row < gpus; ++row) {
    if (row >= lines.size() || lines[row].words.front() != label + std::to_string(row) ||
        lines[row].words.size() <= gpus) {
      fail("the matrix of {} GPUs is cut off in row {}", gpus, row);
    }
    for (size_t column = 0; column < gpus; ++column) {
      if (column != row) matrix.between_peers.push_back(lines[row].words[column + 1]);
    }
  }
  return matrix;
}

/// Counts the header's words that are `label` followed by 0, 1, 2 and so on.
size_t gpus_in(const LogLine& header, const std::string& label) {
  size_t gpus = 0;
  for (const std::string& word : header.words) gpus += word == label + std::to_string(gpus) ? 1 : 0;
  return std::min(gpus, most_gpus);
}

void add_probe(MeasurementFile& file, const std::string& place, const std::string& name, const Matrix& matrix,
               double value) {
  file.probes.push_back({place, name, {{"gpus", std::to_string(matrix.gpus)}, {"value", fmt::format("{}", value)}}});
}

/// `cells` are in GB/s, row by row and without the diagonal.
PairRates pair_rates_of(const std::vector<Sample>& cells, int gpus, const std::string& place) {
  PairRates matrix{place};
  auto cell = cells.begin();
  for (int row = 0; row < gpus; ++row) {
    for (int column = 0; column < gpus; ++column) {
      if (column != row) matrix.rates[{row, column}] = 1e9 * (cell++)->value;
    }
  }
  return matrix;
}

void read_peer_matrix(std::span<const LogLine> lines, const std::string& place, MeasurementFile& file) {
  const LogLine& title = lines.front();
  const bool is_latency = title.has("latency");
  if (!title.has(is_latency ? "(us)" : "(gb/s)")) fail("the matrix does not name its unit");
  const size_t gpus = lines.size() > 1 ? gpus_in(lines[1], "") : 0;
  if (gpus < 2) fail("the matrix has fewer than two GPUs");
  const Matrix matrix = read_matrix(lines.subspan(2), "", gpus);
  std::vector<Sample> values;
  for (const std::string& cell : matrix.between_peers) {
    const double value = number_in(cell).value_or(0);
    if (value <= 0 || value > 1e6) fail("a cell of the matrix is no possible figure");
    values.push_back({value});
  }
  const double median = quantile(values, 0.5);
  if (!is_latency && (quantile(values, 0) < median / 2 || quantile(values, 1) > median * 2)) {
    file.notes.insert(
        fmt::format("its pairs reach from {:.3g} to {:.3g} GB/s; fusesim takes all links for alike, at the median",
                    quantile(values, 0), quantile(values, 1)));
  }
  if (!is_latency) file.pair_rates.push_back(pair_rates_of(values, static_cast<int>(gpus), place));
  add_probe(file, place, is_latency ? "pair-latency" : "pair-bandwidth", matrix, median * (is_latency ? 1e-6 : 1e9));
}

}  // namespace

void read_peer_test(const LogLines& lines, MeasurementFile& file) {
  for (size_t at = 0; at < lines.size(); ++at) {
    const LogLine& line = lines[at];
    if (line.text.starts_with("device: ") && line.has("pcibusid")) {
      if (const auto parts = split(line.text, ","); parts.size() > 2) file.name_hardware(parts[1]);
    }
    if (!line.has("p2p=") || !line.has("matrix")) continue;
    file.formats.insert("p2pBandwidthLatencyTest");
    const std::string place = fmt::format("{}:{}", file.path, line.number);
    if (line.has("p2p=enabled") && !line.has("bidirectional")) {
      file.read_section(place, [&] { read_peer_matrix(std::span(lines).subspan(at), place, file); });
    } else {
      file.set_aside("only the matrices of one direction with P2P enabled are used", place);
    }
  }
}

void read_topology(const LogLines& lines, MeasurementFile& file) {
  for (size_t at = 0; at + 1 < lines.size(); ++at) {
    if (!lines[at].has("gpu0 gpu1") || !lines[at + 1].text.starts_with("gpu0 x ")) continue;
    file.formats.insert("nvidia-smi topo");
    const std::string place = fmt::format("{}:{}", file.path, lines[at].number);
    file.read_section(place, [&] {
      const Matrix matrix = read_matrix(std::span(lines).subspan(at + 1), "gpu", gpus_in(lines[at], "gpu"));
      const std::set<std::string> kinds(matrix.between_peers.begin(), matrix.between_peers.end());
      const int64_t lanes =
          kinds.size() == 1 && kinds.begin()->starts_with("nv") ? count_in(kinds.begin()->substr(2)).value_or(0) : 0;
      if (lanes > 0 && lanes <= 100) return add_probe(file, place, "pair-lanes", matrix, static_cast<double>(lanes));
      file.set_aside(
          "not all pairs of GPUs have the same NVLinks, so it gives no bandwidth; add p2pBandwidthLatencyTest", place);
    });
  }
}

}  // namespace fusesim
