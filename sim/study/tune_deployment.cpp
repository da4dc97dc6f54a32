#include "fusesim/sim/study/tune_deployment.hpp"

#include <fmt/core.h>

#include <bit>
#include <deque>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/system/catalog.hpp"

namespace fusesim {
namespace {

constexpr int most_tensor_ranks = 16;
constexpr int most_ranks_a_replica = 320;
constexpr int64_t largest_batch = 2048;
/// Prefill workers are planned this busy, so that no queue grows before them.
constexpr double prefill_use = 0.9;
constexpr std::array degree_names{"tp", "dp", "ep"};

/// A replica's layout, with its steps.
struct Candidate {
  Workers workers;
  Deployment deployment;
  StepTimes steps;

  int size() const { return workers.tp * workers.dp; }
};

std::string layout_text(const Flags& flags) {
  std::vector<std::string> words;
  for (const std::string name :
       {"tp", "dp", "ep", "replicas", "prefill-tp", "prefill-dp", "prefill-ep", "prefill-replicas", "concurrency"}) {
    if (!flags.contains(name)) continue;
    // By default, experts spread over all data-parallel ranks.
    const bool is_needed = name.ends_with("tp") || name == "concurrency" ||
                           (name.ends_with("ep") && flags.at(name.substr(0, name.size() - 2) + "dp") != "1");
    if (is_needed || flags.at(name) != "1") words.push_back(fmt::format("--{} {}", name, flags.at(name)));
  }
  return join(words, " ");
}

class DeploymentSearch {
 public:
  DeploymentSearch(const Op& op, const Flags& given, ServingLimits limits, Catalog& catalog, engine::Worker& worker)
      : op_(op), given_(given), limits_(limits), common_(given), catalog_(catalog), worker_(worker) {
    const auto system = at_place(
        "--system", [&] { return catalog.load(given.contains("system") ? given.at("system") : usual_system); });
    const int node = system->host_ranks > 0 ? system->host_ranks : system->link.ranks;
    devices_ = parse_count(given, "ranks", 1, most_ranks).value_or(node == most_ranks ? 8 : node);
    for (const std::string name : {"tp", "dp", "ep", "replicas"}) {
      common_.erase(name);
      needs_prefill_ |= common_.erase("prefill-" + name) > 0;
    }
    common_.erase("ranks");
    common_.erase("concurrency");
  }

  std::vector<Frontier> run() {
    add_candidates("", decoding_);
    if (needs_prefill_) add_candidates("prefill-", prefill_);
    std::vector<Frontier> frontiers;
    WorkCount count(decoding_.size() * (given_.contains("schedule") ? 1 : op_.schedules.size()), "kinds of worker");
    for (const ScheduleKind& kind : op_.schedules) {
      overlaps_ = &kind != &op_.schedules.front();
      if (given_.contains("schedule") && &find_schedule(op_, given_.at("schedule")) != &kind) continue;
      points_.clear();
      const bool is_whole = finishes([&] {
        for (Candidate& each : decoding_) {
          add_points(each);
          count.add();
        }
      });
      if (!is_whole && points_.empty() && frontiers.empty()) throw Interrupted();
      if (!is_whole && points_.empty()) break;
      if (points_.empty())
        fail("{}", fault_.empty() ? fmt::format("--ranks: these workers need more devices than {}", devices_) : fault_);
      frontiers.push_back({kind.name, points_});
      if (was_cut_short()) break;
    }
    return frontiers;
  }

  const Flags& common() const { return common_; }

 private:
  template <typename Work>
  void unless_refused(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      // The most useful cause is that even the largest replica does not fit.
      if (fault_.empty() || std::string_view(error.what()).starts_with("it does not fit")) fault_ = error.what();
    }
  }

  /// Attention is either tensor-parallel or data-parallel. Experts are sliced, or spread whole.
  std::vector<Flags> layouts_of(const std::string& prefix) const {
    Flags own;
    for (const char* name : degree_names) {
      if (given_.contains(prefix + name)) own[name] = given_.at(prefix + name);
    }
    if (!own.empty()) return {own};
    std::vector<Flags> layouts;
    for (int size = 1; size <= std::min(devices_, most_ranks_a_replica); ++size) {
      const bool is_power = std::has_single_bit(static_cast<unsigned>(size));
      const std::string text = std::to_string(size);
      if (is_power && size <= most_tensor_ranks) layouts.push_back({{"tp", text}, {"ep", "1"}});
      if (is_power && size > 1 && size <= most_tensor_ranks) layouts.push_back({{"tp", text}, {"ep", text}});
      if (size > 1 && (is_power || size == devices_ || size % 48 == 0)) layouts.push_back({{"dp", text}, {"ep", text}});
    }
    return layouts;
  }

  void add_candidates(const std::string& prefix, std::deque<Candidate>& candidates) {
    for (Flags flags : layouts_of(prefix)) {
      flags.insert(common_.begin(), common_.end());
      flags["concurrency"] = "1";
      unless_refused([&] {
        const Query query = parse_query(op_.name, flags, catalog_);
        const auto& deployment = query.options.get<Deployment>();
        if (deployment.devices() > devices_) fail("--ranks: a replica has more than {} devices", devices_);
        system_ = query.system;
        Candidate candidate{deployment.decoding, deployment, StepTimes(query, deployment.decoding, worker_)};
        cache_capacity(*system_, deployment, candidate.steps.memory(), /*only_prefills=*/!prefix.empty());
        candidates.push_back(std::move(candidate));
      });
    }
    if (candidates.empty()) fail("{}{}", prefix.empty() ? "" : "the prefill workers: ", fault_);
    fault_.clear();
  }

  /// The batches of an attention rank to try. With 0, --concurrency gives the load.
  std::vector<int64_t> batches_of(Candidate& decoding) const {
    if (given_.contains("concurrency")) return {0};
    const double capacity = cache_capacity(*system_, decoding.deployment, decoding.steps.memory(), false);
    std::vector<int64_t> batches;
    for (int64_t batch = 1; batch <= largest_batch && real(batch) <= capacity; batch *= 2) batches.push_back(batch);
    if (real(batches.back()) * 1.5 <= capacity && batches.back() >= 16) batches.push_back(batches.back() * 3 / 2);
    return batches;
  }

  void add_points(Candidate& decoding) {
    Deployment deployment = decoding.deployment;
    deployment.decoding.replicas = parse_count(given_, "replicas", 1, most_ranks).value_or(devices_ / decoding.size());
    if (!needs_prefill_)
      scan(batches_of(decoding), [&](int64_t batch) { return add_point(deployment, batch, decoding, nullptr); });
    scan(batches_of(decoding), [&](int64_t batch) {
      bool is_within = false;
      unless_refused([&] { is_within = add_disaggregated(deployment, batch, decoding); });
      return is_within;
    });
  }

  /// Tries each batch, and then narrows down the largest that is within the limits.
  static void scan(const std::vector<int64_t>& batches, const std::function<bool(int64_t)>& is_within) {
    constexpr int halvings = 4;
    int64_t within = 0;
    for (const int64_t batch : batches) within = is_within(batch) ? batch : within;
    const auto next = std::ranges::upper_bound(batches, within);
    if (within == 0 || next == batches.end()) return;
    int64_t past = *next;
    for (int halving = 0; halving < halvings && past - within > 1; ++halving) {
      const int64_t middle = (within + past) / 2;
      (is_within(middle) ? within : past) = middle;
    }
  }

  /// Takes the prefill workers, and the counts of both kinds, that give the most tokens a device.
  bool add_disaggregated(Deployment deployment, int64_t batch, Candidate& decoding) {
    const auto replicas = parse_count(given_, "replicas", 1, most_ranks);
    const auto prefill_replicas = parse_count(given_, "prefill-replicas", 1, most_ranks);
    Candidate* best = nullptr;
    std::pair most{false, 0.0};
    Deployment trial = deployment;
    for (Candidate& prefill : needs_prefill_ ? prefill_ : decoding_) {
      trial.prefill = prefill.workers;
      for (int count = replicas.value_or(1); count <= replicas.value_or(devices_); ++count) {
        const int room = (devices_ - count * decoding.size()) / prefill.size();
        if (room < prefill_replicas.value_or(1)) break;
        trial.decoding.replicas = count;
        const double sequences = real(load_for(trial, batch)) / trial.decoding.attention_ranks();
        const double wanted = real(load_for(trial, batch)) * trial.accepted / real(trial.output) /
                              decoding.steps.decode(sequences, overlaps_).time.count();
        const double rate = prefill_rate(trial, prefill.steps, overlaps_);
        trial.prefill->replicas =
            prefill_replicas.value_or(static_cast<int>(std::min<double>(std::ceil(wanted / rate / prefill_use), room)));
        const double throughput = std::min(wanted, rate * trial.prefill->replicas) / trial.devices();
        // Workers that keep up come first.
        const std::pair merit{wanted <= rate * trial.prefill->replicas, throughput};
        if (merit <= most) continue;
        most = merit;
        best = &prefill;
        deployment = trial;
      }
    }
    return best != nullptr && add_point(deployment, batch, decoding, best);
  }

  int64_t load_for(const Deployment& deployment, int64_t batch) const {
    return parse_count(given_, "concurrency", 1, INT32_MAX).value_or(batch * deployment.decoding.attention_ranks());
  }

  /// Returns whether the point is within the limits.
  bool add_point(Deployment deployment, int64_t batch, Candidate& decoding, Candidate* prefill) {
    bool is_within = false;
    deployment.concurrency = load_for(deployment, batch);
    unless_refused([&] {
      if (deployment.devices() > devices_) fail("--ranks: the replicas have more than {} devices", devices_);
      const SteadyLoad load =
          steady_load(*system_, deployment, decoding.steps, prefill != nullptr ? &prefill->steps : nullptr, overlaps_);
      // A queue that only grows longer is no way to more throughput.
      if (batch > 0 && load.limit != Limit::none && deployment.concurrency > 1) return;
      Flags flags{{"concurrency", std::to_string(deployment.concurrency)}};
      const auto name = [&](const std::string& prefix, const Workers& workers) {
        for (const auto& [flag, count] :
             {std::pair{"tp", workers.tp}, {"dp", workers.dp}, {"ep", workers.ep}, {"replicas", workers.replicas}})
          flags[prefix + flag] = std::to_string(count);
      };
      name("", deployment.decoding);
      if (deployment.prefill) name("prefill-", *deployment.prefill);
      points_.push_back({layout_text(flags), 1 / load.per_token.count(), load.tokens_a_second_a_device(deployment),
                         load.first_token, load.overlaps_text(), flags});
      is_within = load.per_token <= limits_.per_token && load.first_token <= limits_.first_token;
    });
    return is_within;
  }

  const Op& op_;
  const Flags& given_;
  ServingLimits limits_;
  Flags common_;  ///< The given flags that are not of the workers or the load.
  Catalog& catalog_;
  engine::Worker& worker_;
  std::shared_ptr<const System> system_;
  int devices_ = 1;
  bool needs_prefill_ = false;
  bool overlaps_ = false;
  std::deque<Candidate> decoding_;
  std::deque<Candidate> prefill_;  ///< If the flags say nothing of these, the decoding ones serve.
  std::vector<FrontierPoint> points_;
  std::string fault_;
};

}  // namespace

DeploymentTuning tune_deployment(const Op& op, const Flags& given, ServingLimits limits, Catalog& catalog,
                                 engine::Worker& worker) {
  DeploymentSearch search(op, given, limits, catalog, worker);
  DeploymentTuning tuning{search.run()};
  for (Frontier& frontier : tuning.frontiers) {
    tuning.points += static_cast<int>(frontier.points.size());
    const Seconds soonest = std::ranges::min(frontier.points, {}, &FrontierPoint::first_token).first_token;
    if (soonest > limits.first_token)
      fail("--max-ttft: no deployment is within it; the fastest takes {}", format_time(soonest));
    std::erase_if(frontier.points, [&](const FrontierPoint& point) { return point.first_token > limits.first_token; });
    keep_the_frontier(frontier);
  }
  // The user must ask for overlap, so the best point is the first schedule's, and its answer shows what that gains.
  const std::vector<FrontierPoint>& points = tuning.frontiers.front().points;
  const auto too_slow = std::ranges::find_if(
      points, [&](const FrontierPoint& point) { return Seconds(1 / point.tokens_a_user) > limits.per_token; });
  if (too_slow == points.begin())
    fail("--max-tpot: no deployment is within it; the fastest takes {}",
         format_time(Seconds(1 / too_slow->tokens_a_user)));
  tuning.best = too_slow[-1];
  Flags flags = tuning.best.flags;
  flags.insert(search.common().begin(), search.common().end());
  tuning.serving = serve(parse_query(op.name, flags, catalog), worker);
  if (was_cut_short())
    tuning.serving.warnings.push_back(
        fmt::format("Ctrl-C ended the search, so this is the best of {} deployments", tuning.points));
  return tuning;
}

}  // namespace fusesim
