#include "fusesim/traces/read/kernel_names.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

using Properties = std::map<std::string, std::string>;

/// A longer name is cut here, since the rest is only more template arguments.
constexpr size_t longest_name = 4096;

/// A name split into words, so that all_reduce, AllReduce and allreduce match each other, but small_reduce does not.
class Words {
 public:
  explicit Words(std::string_view name) {
    const auto at = [&](size_t index) { return index < name.size() ? static_cast<unsigned char>(name[index]) : 0; };
    for (size_t index = 0; index < name.size(); ++index) {
      const int letter = at(index);
      const int before = at(index - 1);
      if (std::isalnum(letter) == 0) continue;
      const bool is_hump = std::isupper(letter) != 0 && (std::isupper(before) == 0 || std::islower(at(index + 1)) != 0);
      if (is_hump || std::isalpha(before) == 0) starts_.push_back(letters_.size());
      letters_ += static_cast<char>(std::tolower(letter));
    }
  }

  bool hold(const KernelRule::Pattern& parts) const {
    size_t from = 0;
    for (const std::string& part : parts) {
      const auto start = std::ranges::find_if(starts_, [&](size_t each) {
        return each >= from && std::string_view(letters_).substr(each).starts_with(part);
      });
      if (start == starts_.end()) return false;
      from = *start + part.size();
    }
    return true;
  }

 private:
  std::string letters_;
  std::vector<size_t> starts_;
};

bool holds_in_order(std::string_view text, const KernelRule::Pattern& parts) {
  for (const std::string& part : parts) {
    const size_t at = text.find(part);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + part.size());
  }
  return true;
}

bool applies(const KernelRule& rule, std::string_view lower_case_name, const Words& function) {
  return std::ranges::any_of(rule.names, [&](const auto& parts) { return holds_in_order(lower_case_name, parts); }) ||
         std::ranges::any_of(rule.functions, [&](const auto& parts) { return function.hold(parts); });
}

/// ROCm's profiler leaves some names mangled.
std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr, std::free);
  return text ? text.get() : name;
}

/// Users' patterns and rows come first, then `presumed`, then the built-in table.
Properties look_up(std::string_view name, const Words& function, const NamePatterns& patterns, Properties presumed) {
  const std::string lower = lower_case(name);
  const auto is_among = [&](const std::vector<std::string>& list) {
    return std::ranges::any_of(list, [&](const std::string& pattern) { return matches(lower, pattern); });
  };
  Properties known;
  if (is_among(patterns.compute)) known.emplace("kind", "compute");
  if (is_among(patterns.communication)) known.emplace("kind", "communication");
  if (is_among(patterns.fused)) known.emplace("fused", "yes");
  const auto consult = [&](const std::vector<KernelRule>& table) {
    for (const KernelRule& rule : table) {
      if (applies(rule, lower, function)) known.insert(rule.properties.begin(), rule.properties.end());
    }
  };
  consult(patterns.table);
  if (known.contains("kind")) known.emplace("fused", "no");
  known.merge(presumed);
  consult(builtin_kernel_table());
  return known;
}

KernelClass class_with(Properties known) {
  const bool communicates = known["kind"] == "communication";
  return {.kind = communicates ? SliceKind::communication : SliceKind::compute,
          .is_fused = known["fused"] == "yes",
          .host_waits = known["host_waits"] == "yes",
          .collective = communicates ? known["collective"] : "",
          .library = known["library"],
          .algorithm = known["algorithm"],
          .computes = known["computes"],
          .bound = known["bound"]};
}

/// The name with all that stands in brackets taken out.
std::string outside_brackets(std::string_view name) {
  std::string outside;
  int depth = 0;
  for (const char letter : name) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) outside += letter;
    if ((letter == '>' || letter == ')') && depth > 0) --depth;
  }
  return outside;
}

Properties properties_of_kernel(std::string_view name, const NamePatterns& patterns) {
  const std::string given(name.substr(0, longest_name));
  const std::string readable = demangled(given);
  // Not every profiler writes the return type and the parameters.
  const Words function(short_name(readable.find("::") == std::string::npos ? readable : "void " + readable));
  return look_up(readable == given ? given : readable + " " + given, function, patterns, {});
}

}  // namespace

bool matches(std::string_view lower_case_name, std::string_view pattern) {
  return holds_in_order(lower_case_name, split(lower_case(pattern), "*"));
}

KernelClass classify_kernel(std::string_view name, const NamePatterns& patterns) {
  return class_with(properties_of_kernel(name, patterns));
}

std::string step_part_of_kernel(std::string_view name, const NamePatterns& patterns) {
  Properties known = properties_of_kernel(name, patterns);
  if (known.contains("part")) return known["part"];
  return known["computes"] == "convolution" ? "other" : known["computes"];
}

KernelClass classify_op(std::string_view name, const NamePatterns& patterns) {
  name = name.substr(0, longest_name);
  const std::string collective = collective_of_op(name);
  const bool communicates = !collective.empty() && collective != "barrier" && collective != "reduce";
  return class_with(
      look_up(name, Words(name), patterns, communicates ? Properties{{"kind", "communication"}} : Properties{}));
}

std::string collective_of_op(std::string_view name) {
  const Words words(name.substr(0, longest_name));
  for (const KernelRule& rule : builtin_kernel_table()) {
    const auto collective = rule.properties.find("collective");
    // On the host, "dispatch" is PyTorch's word for calling any op.
    if (collective != rule.properties.end() && !collective->second.starts_with("moe-") && applies(rule, "", words))
      return collective->second;
  }
  return "";
}

std::string short_name(std::string_view name) {
  const bool is_signature = name.starts_with("void ") || (name.ends_with(')') && name.find(" (") > name.find('('));
  if (!is_signature) return std::string(name);
  const std::vector<std::string> words = split(outside_brackets(name), " :");
  if (words.empty()) return std::string(name);
  // CUTLASS and PyTorch name their kernels alike, and tell them apart by the first template argument.
  const std::string& function = words.back();
  const size_t arguments = name.find(function + "<");
  if (arguments == std::string_view::npos || !(function.starts_with("Kernel") || function == "device_kernel"))
    return function;
  const std::string_view inner = name.substr(arguments + function.size() + 1);
  const std::vector<std::string> path = split(inner.substr(0, inner.find_first_of("<>,")), " :");
  return path.empty() ? function : path.back();
}

}  // namespace fusesim
