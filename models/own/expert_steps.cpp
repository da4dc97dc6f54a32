#include "fusesim/models/own/expert_steps.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

constexpr std::array stage_names{own::Dispatch::name, own::Experts::name, own::Combine::name};

std::optional<Cut> cut_of(const own::Step& step) {
  return std::visit(
      [](const auto& work) -> std::optional<Cut> {
        if constexpr (requires { work.experts; }) return Cut{work.tokens, work.experts};
        return std::nullopt;
      },
      step.work);
}

std::string batch_text(Cut cut) {
  return fmt::format("the batch of tokens {} and experts {}", text_of(cut.tokens), text_of(cut.slots));
}

/// Follows each batch through its steps.
class BatchLedger {
 public:
  void add(const own::Step& step) {
    if (const auto* collect = std::get_if<own::Collect>(&step.work)) add_collect(collect->tokens);
    const std::optional<Cut> cut = cut_of(step);
    if (!cut) return;
    const std::string& name = step_names()[step.work.index()];
    size_t& done = stages_[cut->tokens][cut->slots];
    if (done == stage_names.size() || name != stage_names.at(done) || collected_.contains(cut->tokens))
      refuse(
          "{} comes to '{}' out of turn; each batch takes dispatch, experts and combine once, before the collect of "
          "its tokens",
          batch_text(*cut), name);
    ++done;
    if (const auto* combine = std::get_if<own::Combine>(&step.work)) {
      const std::tuple way{step.stream, step.in_kernel, combine->sms};
      if (ways_back_.try_emplace(cut->tokens, way).first->second != way)
        refuse("the combines of tokens {} differ in their stream or SMs", text_of(cut->tokens));
    }
  }

  void finish() const {
    require_tiling(stages_, "the tokens");
    for (const auto& [tokens, batches] : stages_) {
      if (!collected_.contains(tokens)) refuse("no step collects the results of tokens {}", text_of(tokens));
    }
  }

 private:
  template <typename... Arguments>
  [[noreturn]] static void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    throw CheckFailed(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  static void require_tiling(const auto& by_portion, const std::string& what) {
    int next = 0;
    const int parts = by_portion.empty() ? 1 : by_portion.begin()->first.parts;
    for (const auto& [portion, unused] : by_portion) {
      if (portion.parts != parts) refuse("{} are cut into both {} and {} parts", what, parts, portion.parts);
      if (portion.first < next) refuse("part {}/{} of {} is in two batches", portion.first, parts, what);
      if (portion.first > next) break;
      next += portion.count;
    }
    if (next < parts) refuse("part {}/{} of {} is in no batch", next, parts, what);
  }

  void add_collect(Portion tokens) {
    if (!collected_.insert(tokens).second) refuse("tokens {} are collected twice", text_of(tokens));
    require_tiling(stages_[tokens], "the experts of tokens " + text_of(tokens));
    for (const auto& [experts, done] : stages_[tokens]) {
      if (done < stage_names.size())
        refuse("{} is collected before its step '{}'", batch_text({tokens, experts}), stage_names.at(done));
    }
  }

  std::map<Portion, std::map<Portion, size_t>> stages_;  ///< The steps that each batch has taken.
  std::map<Portion, std::tuple<int, bool, int>> ways_back_;
  std::set<Portion> collected_;
};

std::vector<Cut> cuts_of(const std::vector<own::Step>& steps, const Routing& routing) {
  std::vector<Cut> cuts;
  for (const own::Step& step : steps) {
    const auto* combine = std::get_if<own::Combine>(&step.work);
    if (combine != nullptr && !combine->tokens.of(routing.request().tokens).empty() &&
        !combine->experts.of(routing.slots_a_rank()).empty())
      cuts.push_back({combine->tokens, combine->experts});
  }
  return cuts;
}

bool cuts_experts(const std::vector<own::Step>& steps) {
  return std::ranges::any_of(steps, [](const own::Step& step) {
    const Portion experts = cut_of(step).value_or(Cut{}).slots;
    return experts.count < experts.parts;
  });
}

bool calls_library(const std::vector<own::Step>& steps) {
  return std::ranges::any_of(steps, [](const own::Step& step) {
    return !step.in_kernel && cut_of(step) && !std::holds_alternative<own::Experts>(step.work);
  });
}

/// A dispatch that sends a token once for all of its experts cannot serve some experts first.
Query with_fitting_dispatch(Builder& b, Query query, const std::vector<own::Step>& steps) {
  if (calls_library(steps) && cuts_experts(steps) && !carrier_of(query, /*is_in_a_layer=*/true).direct) {
    expert_options(query).dispatch = Dispatch::low_latency;
    b.knob("dispatch", dispatch_names().at(static_cast<size_t>(Dispatch::low_latency)));
  }
  return query;
}

}  // namespace

void require_whole_layer(const std::vector<own::Step>& steps) {
  BatchLedger ledger;
  for (const own::Step& step : steps) ledger.add(step);
  ledger.finish();
  const auto has_in_kernel = [&](bool of_experts) {
    return std::ranges::any_of(steps, [&](const own::Step& step) {
      return step.in_kernel && cut_of(step) && std::holds_alternative<own::Experts>(step.work) == of_experts;
    });
  };
  if (has_in_kernel(/*of_experts=*/false) && !has_in_kernel(/*of_experts=*/true))
    throw CheckFailed("a dispatch or a combine in a kernel needs that kernel: make the experts in_kernel too");
}

Query with_few_tokens(Query query, const std::vector<own::Step>& steps) {
  const RoutingRequest& given = query.routing->request();
  int64_t tokens = 1;
  for (const Cut& cut : cuts_of(steps, *query.routing)) {
    // A race shows only in a batch that has rows. All ranks together then have this many for it, on average.
    constexpr int64_t rows_a_batch = 32;
    const int64_t slot_parts = std::min(cut.slots.parts, query.routing->slots_a_rank());
    tokens = std::max(tokens,
                      cut.tokens.parts * divide_up(2 * rows_a_batch * slot_parts, int64_t{given.top_k} * given.ranks));
  }
  query.sizes["tokens"] = tokens;
  query.options.get<ExpertWork>() = {};
  return rerouted(query, {.ranks = given.ranks,
                          .tokens = tokens,
                          .experts = given.experts,
                          .top_k = given.top_k,
                          .tp = given.tp,
                          .shared_ranks = given.shared_ranks,
                          .redundant = given.redundant,
                          .kind = given.is_drawn_alike() ? given.kind : RoutingRequest::Kind::random});
}

ExpertSteps::ExpertSteps(Builder& b, const Query& query, const std::string& name, const std::vector<own::Step>& steps)
    : b_(b),
      query_(with_fitting_dispatch(b, dispatched_for(query, name), steps)),
      cuts_(cuts_of(steps, *query.routing)),
      direct_(calls_library(steps) ? carrier_of(query_, /*is_in_a_layer=*/true).direct
                                   : b.placement().nodes() == 1 || cuts_experts(steps)),
      layer_(b, query_, direct_, cuts_) {}

const Batch* ExpertSteps::batch_of(Cut cut) const {
  const auto found = std::ranges::find(cuts_, cut);
  return found == cuts_.end() ? nullptr : layer_.batches[found - cuts_.begin()];
}

Carrier ExpertSteps::carrier(Stream stream, bool in_kernel, int sms) const {
  if (const Device& device = b_.system().device; device.tiles && device.sms_held_by(sms) >= device.sms)
    fail("{} SMs for tokens leave none of the {} of {} to compute", sms, device.sms, b_.system().name);
  Carrier carrier =
      in_kernel ? Carrier{.direct = direct_, .is_launched = false} : carrier_of(query_, /*is_in_a_layer=*/true);
  // A low-latency exchange holds no SMs.
  if (sms > 0 && (in_kernel || carrier.sms > 0)) carrier.sms = std::min(sms, b_.system().device.moving_cores());
  carrier.stream = stream;
  carrier.relay = Stream{static_cast<int>(stream) + 1};
  return carrier;
}

void ExpertSteps::write(const own::Dispatch& dispatch, Stream stream, bool in_kernel) {
  const Cut cut{dispatch.tokens, dispatch.experts};
  const Batch* batch = batch_of(cut);
  if (batch == nullptr) return;
  const Carrier outward = carrier(stream, in_kernel, dispatch.sms);
  if (in_kernel && !std::exchange(has_counted_, true)) exchange_counts(b_, outward);
  rows_[cut] = layer_.dispatch(outward, *batch);
}

void ExpertSteps::write(const own::Experts& experts, Stream /*unused*/, bool in_kernel) {
  const Cut cut{experts.tokens, experts.experts};
  const Batch* batch = batch_of(cut);
  if (batch == nullptr) return;
  const bool goes_on = std::exchange(runs_kernel_, in_kernel);
  rows_[cut] = layer_.compute(*batch, rows_.at(cut),
                              !in_kernel ? Launches::each
                              : goes_on  ? Launches::none
                                         : Launches::first);
}

void ExpertSteps::write(const own::Combine& combine, Stream stream, bool in_kernel) {
  const Cut cut{combine.tokens, combine.experts};
  if (batch_of(cut) == nullptr) return;
  if (!combines_.contains(cut.tokens)) {
    std::vector<const Batch*> batches;
    for (const Cut& each : cuts_) {
      if (each.tokens == cut.tokens) batches.push_back(batch_of(each));
    }
    combines_.emplace(cut.tokens, layer_.combine(carrier(stream, in_kernel, combine.sms), std::move(batches)));
  }
  combines_.at(cut.tokens).send(rows_.at(cut));
}

void ExpertSteps::write(const own::Collect& collect, Stream stream, bool /*unused*/) {
  if (!combines_.contains(collect.tokens)) return;
  layer_.sum(combines_.at(collect.tokens), stream, collect.tokens.of(query_.routing->tokens(b_.rank())));
  collecting_.insert(stream);
}

void ExpertSteps::write(const own::SharedExperts& /*unused*/, Stream /*unused*/, bool /*unused*/) {
  if (!std::exchange(has_shared_, true)) layer_.compute_shared();
}

void ExpertSteps::finish() {
  write(own::SharedExperts{}, Stream::main, false);
  const Stream last = *collecting_.rbegin();
  for (const Stream stream : collecting_) {
    if (stream != last) b_.order(stream, last);
  }
  layer_.finish(last);
}

}  // namespace fusesim
