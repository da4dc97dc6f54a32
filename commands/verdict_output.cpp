#include "fusesim/commands/verdict_output.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/commands/common/output.hpp"

namespace fusesim::commands {

void print_diagnosis(const replay::Diagnosis& diagnosis, const std::string& replay) {
  if (!diagnosis.verdict) return;
  fmt::print("\n{}", wrap(diagnosis.verdict->sentence()));
  Rows rows{{"what to try", "speed-up", "interval", "to see it, " + replay}};
  for (const replay::Change& change : diagnosis.changes) {
    rows.push_back({change.name, fmt::format("{:.2f}x", change.speedup),
                    fmt::format("{:.2f} - {:.2f}", change.low, change.high), change.flags});
  }
  if (rows.size() > 1) fmt::print("\n{}", format_table(rows, "<>><"));
}

void add_diagnosis(Json& result, const replay::Diagnosis& diagnosis) {
  result.update({{"bound", nullptr}, {"advice", nullptr}, {"verdict", nullptr}});
  if (!diagnosis.verdict) return;
  const replay::Verdict& verdict = *diagnosis.verdict;
  const auto& names = replay::Verdict::cause_names;
  Json document{{"bound", names.at(static_cast<size_t>(verdict.bound()))},
                {"text", verdict.sentence()},
                {"late_rank", verdict.late_rank ? Json(*verdict.late_rank) : Json()},
                {"idle_us", verdict.idle_ns / 1000},
                {"changes", Json::array()}};
  for (size_t cause = 0; cause < names.size(); ++cause)
    document["path_us"][names.at(cause)] = verdict.ns.at(cause) / 1000;
  for (const replay::Change& change : diagnosis.changes) {
    document["changes"].push_back({{"change", change.name},
                                   {"flags", change.flags},
                                   {"speedup", change.speedup},
                                   {"speedup_low", change.low},
                                   {"speedup_high", change.high}});
  }
  result.update({{"bound", document["bound"]}, {"advice", diagnosis.advice()}, {"verdict", document}});
}

}  // namespace fusesim::commands
