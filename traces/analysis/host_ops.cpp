#include "fusesim/traces/analysis/host_ops.hpp"

#include <algorithm>
#include <charconv>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// The items of "[[1,2],[3]]" or ["a","b"], or of Ascend's "1,2;3".
std::vector<std::string> items_of(std::string_view list) {
  const bool is_array = list.starts_with('[');
  std::vector<std::string> items(list.empty() ? 0 : 1);
  int depth = 0;
  for (const char letter : list) {
    depth += letter == '[' ? 1 : letter == ']' ? -1 : 0;
    if (is_array ? letter == ',' && depth == 1 : letter == ';') {
      items.emplace_back();
    } else if (letter != '"' && (!is_array || depth > 1 || (letter != '[' && letter != ']'))) {
      items.back() += letter;
    }
  }
  return items;
}

}  // namespace

std::span<const Link> links_to(const Timeline& timeline, SliceId id) {
  check_interruption();
  return {std::ranges::lower_bound(timeline.links, id, {}, &Link::to),
          std::ranges::upper_bound(timeline.links, id, {}, &Link::to)};
}

std::vector<SliceId> ops_behind(const Timeline& timeline, SliceId kernel) {
  std::vector<SliceId> ops;
  for (const Link& link : links_to(timeline, kernel)) {
    if (link.kind != Link::Kind::launch) continue;
    for (SliceId op = link.from; op.slice != no_slice; op.slice = timeline[op].parent) ops.push_back(op);
  }
  return ops;
}

int64_t OpInput::elements() const {
  double count = shape.empty() ? 0 : 1;
  for (const int64_t side : shape) count *= static_cast<double>(side);
  return static_cast<int64_t>(std::clamp(count, 0.0, 0x1p50));
}

std::vector<OpInput> inputs_of(const Timeline& timeline, const Slice& op) {
  std::string_view dims = timeline.details.value(op.details, "Input Dims");
  if (dims.empty()) dims = timeline.details.value(op.details, "Input dims");
  const std::vector<std::string> types = items_of(timeline.details.value(op.details, "Input type"));
  std::vector<OpInput> inputs;
  for (const std::string& item : items_of(dims)) {
    OpInput input{.type = inputs.size() < types.size() ? std::string(trim(types[inputs.size()])) : ""};
    // A list of tensors has no single shape.
    for (const std::string& side : split(item.find("],") == std::string::npos ? item : "", "[], ")) {
      std::from_chars(side.data(), side.data() + side.size(), input.shape.emplace_back());
    }
    inputs.push_back(std::move(input));
  }
  return inputs;
}

std::optional<SliceId> product_behind(const Timeline& timeline, SliceId kernel) {
  for (const SliceId op : ops_behind(timeline, kernel)) {
    const std::string& name = timeline.names[timeline[op].name];
    if (name == "aten::mm" || name == "aten::addmm") return op;
  }
  return std::nullopt;
}

std::optional<std::pair<OpInput, OpInput>> factors_of(const Timeline& timeline, SliceId product) {
  const std::vector<OpInput> inputs = inputs_of(timeline, timeline[product]);
  const size_t first = timeline.names[timeline[product].name] == "aten::addmm" ? 1 : 0;
  const auto is_matrix = [&](size_t at) {
    return at < inputs.size() && inputs[at].shape.size() == 2 && inputs[at].elements() <= int64_t{1} << 40;
  };
  if (!is_matrix(first) || !is_matrix(first + 1)) return std::nullopt;
  return std::pair{inputs[first], inputs[first + 1]};
}

int element_bytes(std::string_view type) {
  // The order matters, since "bfloat16" contains "float".
  constexpr std::array<std::pair<std::string_view, int>, 16> sizes{{{"float8", 1},
                                                                    {"fp8", 1},
                                                                    {"16", 2},
                                                                    {"half", 2},
                                                                    {"short", 2},
                                                                    {"64", 8},
                                                                    {"double", 8},
                                                                    {"long", 8},
                                                                    {"int8", 1},
                                                                    {"char", 1},
                                                                    {"byte", 1},
                                                                    {"bool", 1},
                                                                    {"float", 4},
                                                                    {"fp32", 4},
                                                                    {"int", 4},
                                                                    {"32", 4}}};
  const std::string lower = lower_case(type);
  for (const auto& [part, bytes] : sizes) {
    if (lower.find(part) != std::string::npos) return bytes;
  }
  return 0;
}

}  // namespace fusesim
