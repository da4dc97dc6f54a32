#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/nsight_tables.hpp"

namespace fusesim {
namespace {

constexpr size_t longest_payload = 1000;

/// The number of a range that marks a step, such as "step 3" or "iteration_12".
std::optional<int64_t> step_named(std::string_view name) {
  constexpr size_t longest_step_name = 40;
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  int64_t number = 0;
  if (name.size() > longest_step_name || digits == name.size() ||
      std::from_chars(name.data() + digits, name.data() + name.size(), number).ec != std::errc())
    return std::nullopt;
  const std::string word = letters_of(name.substr(0, name.find_last_not_of("0123456789#:= _-") + 1));
  constexpr std::array words{"step", "iter", "iteration", "trainstep", "trainingstep", "profilerstep"};
  return std::ranges::count(words, word) > 0 ? std::optional(number) : std::nullopt;
}

/// PyTorch names an op's range as "aten::mm, seq = 4, op_id = 9, sizes = [[2, 3], [3, 4]], input_op_ids = [...]".
/// Returns the op's own name, and adds its shapes to the details.
std::string_view split_torch_op(std::string_view name, Details& details) {
  constexpr std::string_view before_sizes = ", sizes = ";
  const size_t sizes = name.find(before_sizes);
  if (sizes != std::string_view::npos) {
    const std::string_view rest = name.substr(sizes + before_sizes.size());
    details.put("Input Dims", printable(rest.substr(0, std::min(rest.find(", input_op_ids"), longest_payload))));
  }
  return name.substr(0, std::min({name.find(", seq = "), name.find(", op_id = "), sizes}));
}

/// A range is of use without its payload, so a malformed one is passed over.
void put_payload(std::string_view text, Details& details) {
  if (!text.starts_with('{') || text.size() > longest_payload) return;
  try {
    read_json(text, [&](const Json& payload) {
      for (const auto& [key, value] : payload.items()) {
        if (value.is_primitive())
          details.put(printable(key), printable(value.is_string() ? value.get<std::string>() : value.dump()));
      }
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

void read_nvtx_ranges(NsightTables& tables) {
  enum Column : uint8_t { start, end, type, global_tid, text, text_id, json, json_id };
  constexpr int64_t push_pop_range = 59;
  constexpr int64_t start_end_range = 60;
  Timeline& timeline = tables.timeline;
  const auto add_range = [&](const SqliteFile::Row& row) {
    const int64_t event = row.integer(type).value_or(push_pop_range);
    const int64_t thread = row.integer(global_tid).value_or(0);
    NsightProcess* process = tables.find_process(thread);
    const std::optional<int64_t> began = tables.since_1970(row.integer(start));
    if ((event != push_pop_range && event != start_end_range) || process == nullptr || !began) return;
    // A range that was still open at the end has no end, or times of another clock, hours later.
    const int64_t ended = std::min(tables.since_1970(row.integer(end)).value_or(process->last_ns), process->last_ns);
    if (ended <= *began) return;

    const auto text_in = [&](Column own, Column id) {
      const std::string_view own_text = row.text(own);
      return own_text.empty() ? tables.string(row.integer(id)) : own_text;
    };
    std::string name(split_torch_op(text_in(text, text_id), timeline.details));
    put_payload(text_in(json, json_id), timeline.details);
    const std::optional<int64_t> step = step_named(name);
    if (step) {
      timeline.details.put("NVTX range", name);
      name = step_name(*step);
    }
    // Only pushed ranges nest, so the others must not be taken to enclose a launch.
    const SliceKind kind = event == push_pop_range || step ? SliceKind::host : SliceKind::annotation;
    tables.host_slices(*process, thread)
        .push_back({*began, ended, kind, timeline.names.add(name), timeline.details.finish_entry()});
  };
  tables.database.scan(
      "NVTX_EVENTS", {"start", "end", "eventType", "globalTid", "text", "textId", "jsonText", "jsonTextId"}, add_range);
}

}  // namespace fusesim
