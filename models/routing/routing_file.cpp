#include "fusesim/models/routing/routing_file.hpp"

#include <nlohmann/json.hpp>
#include <numeric>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/models/routing/routing_table.hpp"

namespace fusesim {
namespace {

constexpr size_t largest_file = size_t{64} << 20U;
constexpr int64_t most_logged_tokens = int64_t{1} << 50;

std::vector<int64_t> counts_of(const Json& list, int64_t most) {
  if (!list.is_array() || list.empty()) fail("it is no list of counts");
  std::vector<int64_t> counts;
  counts.reserve(list.size());
  for (const Json& count : list) {
    const bool is_whole_float =
        count.is_number_float() && count == std::floor(count.get<double>()) && std::abs(count.get<double>()) < 0x1p53;
    counts.push_back(parse_integer(is_whole_float      ? std::to_string(count.get<int64_t>())
                                   : count.is_string() ? count.get<std::string>()
                                                       : count.dump(),
                                   0, most));
  }
  return counts;
}

CountMatrix matrix_of(const Json& rows) {
  CountMatrix matrix;
  for (const Json& row : rows)
    matrix.push_back(at_place(fmt::format("rank {}", matrix.size()), [&] { return counts_of(row, most_sent_rows); }));
  require_matrix(matrix);
  return matrix;
}

void require_agreement(const CountMatrix& sent, const CountMatrix& received) {
  const size_t ranks = sent.size();
  const size_t experts = sent.front().size();
  if (received.size() != ranks || received.front().size() != experts || experts % ranks != 0)
    fail("both must have a row for each rank, with as many counts for each peer");
  const size_t each = experts / ranks;
  for (size_t from = 0; from < ranks; ++from) {
    for (size_t column = 0; column < experts; ++column) {
      const auto [to, expert] = std::pair(column / each, column % each);
      if (const int64_t expected = received[to][from * each + expert]; expected != sent[from][column]) {
        fail("rank {0} sends {2} rows to expert {3} of rank {1}, but rank {1} expects {4} from rank {0}", from, to,
             sent[from][column], expert, expected);
      }
    }
  }
}

/// [expert], [layer][expert] or [step][layer][expert].
void read_logical_counts(const Json& counts, RoutingFile& file) {
  const bool has_layers = counts.at(0).is_array();
  const bool has_steps = has_layers && counts.at(0).at(0).is_array();
  const Json one_step = has_steps ? Json() : Json::array({has_layers ? counts : Json::array({counts})});
  int64_t number = 0;
  for (const Json& step : has_steps ? counts : one_step) {
    file.layers.resize(std::max(file.layers.size(), step.size()));
    for (size_t layer = 0; layer < step.size(); ++layer) {
      const std::vector<int64_t> tokens =
          at_place(fmt::format("layer {}", layer), [&] { return counts_of(step.at(layer), most_logged_tokens); });
      if (file.logged_experts == 0) file.logged_experts = std::ssize(tokens);
      if (std::ssize(tokens) != file.logged_experts)
        fail("layer {} has {} experts, and layer 0 has {}", layer, tokens.size(), file.logged_experts);
      if (std::ranges::max(tokens) > 0) file.layers[layer].push_back({number, {tokens.begin(), tokens.end()}});
    }
    ++number;
  }
}

}  // namespace

CountMatrix read_send_counts(const Json& document) {
  CountMatrix sent = at_place("send_counts", [&] { return matrix_of(document.at("send_counts")); });
  if (document.contains("recv_counts"))
    at_place("recv_counts", [&] { require_agreement(sent, matrix_of(document.at("recv_counts"))); });
  return sent;
}

RoutingFile read_routing_file(const std::string& path) {
  const std::string text = read_text_file(path, largest_file);
  if (trim(text).find_first_of("{[/") != 0) return {parse_routing_table(text, path)};
  RoutingFile file;
  const auto read = [&](const Json& document) {
    if (document.contains("logical_count")) {
      at_place("logical_count", [&] { read_logical_counts(document.at("logical_count"), file); });
      if (document.contains("layers") && document.at("layers").is_array())
        file.layer_numbers = at_place("layers", [&] { return counts_of(document.at("layers"), most_sent_rows); });
      if (file.layer_numbers.size() != file.layers.size()) {
        file.layer_numbers.resize(file.layers.size());
        std::iota(file.layer_numbers.begin(), file.layer_numbers.end(), 0);
      }
    } else if (document.is_array() || document.contains("send_counts")) {
      file.send_counts = document.is_array() ? matrix_of(document) : read_send_counts(document);
    } else {
      fail("it has neither logical_count nor send_counts");
    }
  };
  at_place(path, [&] { read_json(text, read); });
  return file;
}

}  // namespace fusesim
