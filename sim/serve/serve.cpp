#include "fusesim/sim/serve/serve.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

class Replicas {
 public:
  Replicas(const Query& query, engine::Worker& worker)
      : query_(query), deployment_(query.options.get<Deployment>()), decoding_(query, deployment_.decoding, worker) {
    if (deployment_.prefill) prefill_.emplace(query, *deployment_.prefill, worker);
  }

  SteadyLoad load(bool overlaps) {
    return steady_load(*query_.system, deployment_, decoding_, prefill_ ? &*prefill_ : nullptr, overlaps);
  }

 private:
  const Query& query_;
  const Deployment& deployment_;
  StepTimes decoding_;
  std::optional<StepTimes> prefill_;
};

bool asks_for_overlap(const Query& query) {
  return query.schedule != nullptr ? query.schedule != &query.op->schedules.front()
                                   : query.options.get<Deployment>().names_its_fusions;
}

std::string limit_text(const Deployment& deployment, const SteadyLoad& load) {
  const std::string waiting = fmt::format("{:.0f} of the {} requests wait", load.waiting, deployment.concurrency);
  if (load.limit == Limit::cache) {
    return fmt::format("the cache holds only {:.0f} requests, so {}; take more ranks or a narrower --kv-dtype",
                       load.capacity * deployment.decoding.attention_ranks(), waiting);
  }
  if (load.limit == Limit::prefill) return fmt::format("prefill is too slow, so {}; add --prefill-replicas", waiting);
  return fmt::format("every step is full, so {}; raise --token-budget", waiting);
}

std::string advice_of(const Serving& serving) {
  const SteadyLoad& shipped = serving.schedules.front().load;
  const double stalled = 1 - shipped.decode_step.time / (shipped.per_token * serving.deployment().accepted);
  std::string text = serving.deployment().prefill
                         ? ""
                         : fmt::format("Others' prefill takes {:.0f}% of the time a token. ", 100 * stalled);
  if (serving.schedules.size() == 1) return text + "Leave --schedule out to see what overlap gains.";
  const Served& other = serving.schedules.back();
  const std::string taken = other.load.overlaps_text();
  if (taken.empty() && serving.deployment().names_its_fusions)
    return text + "These steps are too small to take --fusions.";
  if (taken.empty()) return text + "No overlap across ops gains in these steps.";
  return text + fmt::format("With {}, a token is {:.2f}x as fast, the first token {:.2f}x, and throughput is {:.2f}x.",
                            taken, other.speedup, shipped.first_token / other.load.first_token,
                            other.load.requests_a_second / shipped.requests_a_second);
}

}  // namespace

SteadyLoad load_of(const Query& query, engine::Worker& worker) {
  return Replicas(query, worker).load(asks_for_overlap(query));
}

Serving serve(const Query& query, engine::Worker& worker) {
  Replicas replicas(query, worker);
  Serving serving{.query = query, .chosen = asks_for_overlap(query) ? 1U : 0U, .warnings = query.warnings};
  for (const ScheduleKind& kind : query.op->schedules) {
    const bool overlaps = !serving.schedules.empty();
    if (overlaps && query.schedule != nullptr && query.schedule != &kind) break;
    Served& served = serving.schedules.emplace_back(Served{&kind, replicas.load(overlaps)});
    served.speedup = serving.schedules.front().load.per_token / served.load.per_token;
    served.support = serving_support(query, serving_spread);
    served.first_token_spread = serving_support(query, first_token_spread).spread;
    served.support.speedup_spread *= std::sqrt(std::abs(std::log(served.speedup)));
  }
  const Served& chosen = serving.schedules[serving.chosen];
  if (chosen.load.limit != Limit::none) serving.warnings.push_back(limit_text(serving.deployment(), chosen.load));
  serving.warnings.insert(serving.warnings.end(), chosen.support.gaps.begin(), chosen.support.gaps.end());
  serving.advice = advice_of(serving);
  return serving;
}

std::vector<KeyGain> keys_that_bind(const Serving& serving, engine::Worker& worker) {
  constexpr size_t most_keys = 6;
  const Seconds time = serving.schedules[serving.chosen].load.per_token;
  const auto cost = [&](const Query& query) { return load_of(query, worker).per_token.count(); };
  std::vector<KeyGain> keys;
  for (const auto& [key, value, share] : keys_that_save(serving.query, cost, most_keys))
    keys.push_back({key, value, time * (1 - share), std::round(share / (1 - share) * 1e7) / 1e7});
  return keys;
}

}  // namespace fusesim
