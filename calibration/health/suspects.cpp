#include "fusesim/calibration/health/suspects.hpp"

namespace fusesim {
namespace {

size_t ranks_a_host(const TimedRun& run) {
  return static_cast<size_t>(run.call.placement.ranks) * run.call.placement.stride /
         std::max<size_t>(run.logged.hosts.size(), 1);
}

}  // namespace

std::vector<Blame> blame_hosts(std::vector<const TimedRun*> slow, const std::vector<const TimedRun*>& sound) {
  std::map<std::string, size_t> cleared_ranks;
  for (const TimedRun* run : sound) {
    for (const std::string& host : run->logged.hosts)
      cleared_ranks[host] = std::max(cleared_ranks[host], ranks_a_host(*run));
  }
  std::vector<Blame> blames;
  while (!slow.empty()) {
    std::map<std::string, std::vector<const TimedRun*>> runs_of;
    for (const TimedRun* run : slow) {
      for (const std::string& host : run->logged.hosts) {
        if (cleared_ranks[host] < ranks_a_host(*run)) runs_of[host].push_back(run);
      }
    }
    const auto most = std::ranges::max_element(runs_of, {}, [](const auto& entry) { return entry.second.size(); });
    Blame blame{.runs = most == runs_of.end() ? std::vector{slow.front()} : most->second};
    for (const auto& [host, runs] : runs_of) {
      if (runs == blame.runs) blame.hosts.push_back(host);
    }
    std::erase_if(slow, [&](const TimedRun* run) { return std::ranges::count(blame.runs, run) > 0; });
    blames.push_back(std::move(blame));
  }
  return blames;
}

}  // namespace fusesim
