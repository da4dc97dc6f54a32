#include "fusesim/models/llm/module_rules.hpp"

#include <fnmatch.h>

#include <regex>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr size_t no_rule = SIZE_MAX;
constexpr std::string_view regex_mark = "re:";
/// Compiling and matching recurse once for each state of a pattern.
constexpr double most_pattern_states = 2000;
constexpr size_t most_patterns = 20'000;

void spend(double& steps_left, double steps) {
  steps_left -= steps;
  if (steps_left < 0) fail("its patterns take too long to match");
}

/// Charges the budget for each character that a match passes, since nested look-aheads pass them again and again.
struct PayingIterator {
  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  const char* at = nullptr;
  double* steps_left = nullptr;
  double price = 0;

  const char& operator*() const { return *at; }
  PayingIterator& operator++() {
    spend(*steps_left, price);
    ++at;
    return *this;
  }
  PayingIterator& operator--() {
    --at;
    return *this;
  }
  bool operator==(const PayingIterator& other) const { return at == other.at; }
};

/// An upper bound on a pattern's states: each counted repeat may copy all of the pattern.
double states_of(const std::string& pattern) {
  auto states = static_cast<double>(pattern.size() + 1);
  for (size_t open = pattern.find('{'); open != std::string::npos; open = pattern.find('{', open + 1)) {
    const size_t last = pattern.find_last_not_of(',', pattern.find('}', open) - 1);
    const size_t first = pattern.find_last_of("{,", last) + 1;
    states *= std::max(std::strtod(pattern.c_str() + first, nullptr), 1.0);
    if (states > most_pattern_states) break;
  }
  return states;
}

/// A model with a vision tower has its language model under one of two names. The entry says which.
std::string as_spelled_in(std::string_view entry, const std::string& name) {
  if (entry.find("language_model") == std::string_view::npos) return name;
  std::string plain(entry);
  std::erase(plain, '\\');
  const bool is_inside = plain.find("model.language_model") != std::string::npos ||
                         plain.find("language_model.layers") != std::string::npos;
  constexpr std::string_view root = "model.";
  return is_inside && name.starts_with(root) ? "model.language_model." + name.substr(root.size())
                                             : "language_model." + name;
}

std::string without_wrapper(std::string entry) {
  for (const auto& [wrapped, alone] :
       {std::pair<std::string_view, std::string_view>{"model.language_model.", "model."}, {"language_model.", ""}}) {
    if (entry.starts_with(wrapped)) entry.replace(0, wrapped.size(), alone);
  }
  return entry;
}

/// As with Python's re.match, the pattern must match at the name's start.
auto regex_matcher(std::string pattern) {
  const double states = states_of(pattern);
  if (states > most_pattern_states) fail("it is too long, or repeats too often");
  if (pattern.find("\\A") != std::string::npos || pattern.find("\\Z") != std::string::npos)
    fail("write ^ and $ for \\A and \\Z");
  // Engines match the module that holds all experts.
  if (pattern.ends_with("experts$")) pattern.replace(pattern.size() - 1, 1, "\\.");
  try {
    // libstdc++ then does not backtrack.
    std::regex regex(pattern, std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial);
    return [pattern, states, regex = std::move(regex)](const std::string& own, double& steps_left) {
      const std::string name = as_spelled_in(pattern, own);
      spend(steps_left, states);
      return std::regex_search(PayingIterator{name.data(), &steps_left, states},
                               PayingIterator{name.data() + name.size(), &steps_left, states}, regex,
                               std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error&) {
    fail("it is no regular expression, or has a look-behind, a back-reference or a flag, which fusesim cannot match");
  }
}

auto wildcard_matcher(const std::string& entry) {
  if (real(std::ssize(entry)) > most_pattern_states) fail("it is too long");
  return [pattern = "*." + entry + ".*"](const std::string& own, double& steps_left) {
    spend(steps_left, real(std::ssize(pattern) + std::ssize(own)));
    return fnmatch(pattern.c_str(), ("." + as_spelled_in(pattern, own) + ".").c_str(), 0) == 0;
  };
}

/// Whether a number follows "experts", other than in a class of all digits or a name such as w1.
bool names_an_expert(const std::string& entry) {
  const size_t experts = entry.find("experts");
  if (experts == std::string::npos) return false;
  std::string rest = entry.substr(experts);
  for (const std::string_view any : {"[0-9]", "w1", "w2", "w3"}) {
    for (size_t at = rest.find(any); at != std::string::npos; at = rest.find(any, at)) rest.erase(at, any.size());
  }
  return rest.find_first_of("0123456789") != std::string::npos;
}

}  // namespace

void ModuleRules::add(std::string entry, Naming naming, WeightFormat format) {
  const size_t rule = formats_.size();
  formats_.push_back(format);
  const bool is_marked = entry.starts_with(regex_mark);
  // Transformers takes any entry as a regular expression.
  const bool is_regex = is_marked || (naming == Naming::parts &&
                                      (entry.starts_with(".*") || entry.find_first_of("\\(|^$+") != std::string::npos));
  if (is_regex || entry.find_first_of("*?[") != std::string::npos) {
    if (patterns_.size() == most_patterns) fail("it has more than {} patterns", most_patterns);
    at_place(fmt::format("'{}'", printable(entry.substr(0, 80))), [&] {
      is_regex ? patterns_.push_back({rule, regex_matcher(entry.substr(is_marked ? regex_mark.size() : 0))})
               : patterns_.push_back({rule, wildcard_matcher(entry)});
    });
    tells_experts_apart_ |= names_an_expert(entry);
    return;
  }
  std::vector<std::string> parts = split(without_wrapper(std::move(entry)), ".");
  if (!parts.empty() && parts.back() == "weight") parts.pop_back();
  const std::string name = join(parts, ".");
  tells_experts_apart_ |= std::ranges::any_of(std::ranges::find(parts, "experts"), parts.end(), [](const auto& part) {
    return part.find_first_not_of("0123456789") == std::string::npos;
  });
  // To an engine, all experts of a layer are one module.
  (naming == Naming::parts || name.ends_with("experts") ? parts_ : whole_names_).emplace(name, rule);
}

size_t ModuleRules::first_plain_rule(const std::string& name) const {
  const auto whole = whole_names_.find(name);
  size_t first = whole == whole_names_.end() ? no_rule : whole->second;
  const std::vector<std::string> parts = parts_.empty() ? std::vector<std::string>{} : split(name, ".");
  for (auto from = parts.begin(); from != parts.end(); ++from) {
    std::string run;
    for (auto to = from; to != parts.end(); ++to, run += '.') {
      if (const auto found = parts_.find(run += *to); found != parts_.end()) first = std::min(first, found->second);
    }
  }
  return first;
}

std::optional<WeightFormat> ModuleRules::format_of(const ModuleName& name) const {
  spend(steps_left_, 2 * real(std::ssize(name.own)));
  const size_t plain = std::min(first_plain_rule(name.own), first_plain_rule(name.fused));
  for (const Pattern& pattern : patterns_) {
    if (pattern.rule > plain) break;
    if (pattern.matches(name.own, steps_left_)) return formats_[pattern.rule];
  }
  return plain == no_rule ? std::nullopt : std::optional(formats_[plain]);
}

}  // namespace fusesim
