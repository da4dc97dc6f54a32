#include "fusesim/traces/read/kernel_table.hpp"

#include <cctype>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// A property with no choices takes any text.
const std::map<std::string, std::vector<std::string>>& property_choices() {
  static const std::map<std::string, std::vector<std::string>> choices{
      {"kind", {"compute", "communication"}},
      {"collective",
       {"all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "reduce", "send-recv", "barrier",
        "moe-dispatch", "moe-combine"}},
      {"library", {}},
      {"algorithm", {"library", "one-shot", "two-shot", "multimem"}},
      {"computes", {"gemm", "attention", "convolution", "other"}},
      {"part", {"attention", "gemm", "experts", "routing", "norm", "other"}},
      {"bound", {"flops", "memory", "link", "network", "host"}}};
  return choices;
}

std::vector<KernelRule::Pattern> patterns_of(const Json& value, bool only_letters) {
  std::vector<KernelRule::Pattern> patterns;
  for (const Json& each : value.is_array() ? value : Json::array({value})) {
    std::string text = lower_case(flag_text(each));
    if (only_letters)
      std::erase_if(text, [](unsigned char letter) { return letter != '*' && std::isalnum(letter) == 0; });
    if (patterns.emplace_back(split(text, "*")).empty()) fail("an empty pattern would match every kernel");
  }
  return patterns;
}

std::string property_of(const std::string& key, const std::string& text) {
  if (!property_choices().contains(key)) return parse_truth(text) ? "yes" : "no";
  const std::vector<std::string>& choices = property_choices().at(key);
  return choices.empty() ? printable(text) : choices[index_of_name("value", text, choices)];
}

KernelRule rule_of(const Json& given) {
  std::vector<std::string> keys{"name", "function", "fused", "host_waits"};
  for (const auto& [key, choices] : property_choices()) keys.push_back(key);
  const Json row = with_known_keys(given, keys);
  KernelRule rule;
  for (const auto& item : row.items()) {
    at_place(item.key(), [&] {
      if (item.key() == "name") {
        rule.names = patterns_of(item.value(), false);
      } else if (item.key() == "function") {
        rule.functions = patterns_of(item.value(), true);
      } else {
        rule.properties[item.key()] = property_of(item.key(), flag_text(item.value()));
      }
    });
  }
  if (rule.names.empty() && rule.functions.empty()) fail(R"(it needs a "name" or a "function" to match)");
  if (rule.properties.empty()) fail(R"(it says nothing of these kernels; add "kind": "communication" or the like)");
  return rule;
}

std::vector<KernelRule> parse_kernel_table(std::string_view text) {
  constexpr size_t most_rows = 10'000;
  std::vector<KernelRule> rules;
  read_json(text, [&](const Json& given) {
    require_format(given, "fusesim-kernels", 1);
    const Json document = with_known_keys(given, {"format", "version", "kernels"});
    if (!document.contains("kernels") || !document["kernels"].is_array())
      fail(R"(it needs "kernels", a list of rows such as {{"name": "my_exchange", "kind": "communication"}})");
    if (document["kernels"].size() > most_rows) fail("it has more than the limit of {} rows", most_rows);
    for (const Json& row : document["kernels"])
      rules.push_back(at_place(fmt::format("row {}", rules.size() + 1), [&] { return rule_of(row); }));
  });
  return rules;
}

}  // namespace

std::vector<KernelRule> read_kernel_table(const std::string& path) {
  constexpr size_t largest_table = size_t{1} << 20U;
  const std::string text = read_text_file(path, largest_table);
  std::vector<KernelRule> rules = at_place(path, [&] { return parse_kernel_table(text); });
  // A user's row that names a collective implies that the kernel communicates.
  for (KernelRule& rule : rules) {
    if (rule.properties.contains("collective")) rule.properties.emplace("kind", "communication");
  }
  return rules;
}

const std::vector<KernelRule>& builtin_kernel_table() {
  static const std::vector<KernelRule> rules = parse_kernel_table(
#include "kernel_names.inc"
  );
  return rules;
}

}  // namespace fusesim
