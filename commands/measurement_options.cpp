#include "fusesim/commands/measurement_options.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace fusesim::commands {
namespace {

double percent(double share) { return std::round(share * 1e6) / 1e4; }

Json one_score_json(const Score& score) {
  Json result{{"rows", score.rows}, {"time_error", score_json(score.time)}};
  if (score.speedup) {
    result.update({{"speedup_error", score_json(*score.speedup)},
                   {"right_verdicts", score.right_verdicts},
                   {"verdicts", score.verdicts}});
  }
  if (score.times_held) result["in_interval_percent"] = percent(*score.times_held);
  if (score.speedups_held) result["speedups_in_interval_percent"] = percent(*score.speedups_held);
  if (score.speedup_width) result["speedup_interval_ratio"] = percent(*score.speedup_width) / 100;
  return result;
}

}  // namespace

FlagInfo inputs_operand() {
  return {
      "FILE", "",
      "logs of nccl-tests, rccl-tests, hccl_test, DeepEP's or MORI's tests, nvbandwidth, p2pBandwidthLatencyTest or "
      "nvidia-smi topo -m; aiconfigurator's tables; "
      "measurement tables; files of bench; profiler traces; or folders of these"};
}

std::vector<FlagInfo> with_log_hints(std::vector<FlagInfo> options) {
  options.insert(options.end(), {{"op", "COLLECTIVE", "of logs that do not say which collective ran"},
                                 {"ranks", "COUNT", "of logs that do not say how many ranks ran"},
                                 {"ranks-per-node", "COUNT", "of logs that do not list their devices"}});
  return options;
}

Json score_json(const Errors& errors) {
  return {{"median_percent", percent(errors.median)},
          {"p90_percent", percent(errors.p90)},
          {"worst_percent", percent(errors.worst)}};
}

Json score_json(const Scores& scores) {
  Json result = one_score_json(scores.all);
  for (const auto& [part, score] : scores.of_serving) result["serving"][part] = one_score_json(score);
  for (const auto& [source, score] : scores.by_source) result["sources"][source] = one_score_json(score);
  return result;
}

}  // namespace fusesim::commands
