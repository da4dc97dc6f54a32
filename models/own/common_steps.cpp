#include "fusesim/models/own/common_steps.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

/// A step that several ranks must call together.
struct CommonStep {
  std::string kind;     ///< This is the same on all ranks.
  std::string details;  ///< These are the same on the ranks of the group.
  Group group;
};

std::string listed(const std::vector<own::Box>& boxes) {
  std::vector<std::string> texts(boxes.size());
  std::ranges::transform(boxes, texts.begin(), [](const own::Box& box) { return text_of(box); });
  return join(texts, " ");
}

CommonStep common_step(const char* name, Group group, std::string details) {
  if (group.empty()) return {name, std::move(details), group};
  return {fmt::format("{} among {} ranks", name, group.size), fmt::format(" ({}){}", text_of(group), details), group};
}

CommonStep common_step(const auto& call, const std::string& boxes) {
  return common_step(call.name, call.group,
                     fmt::format(" of {}{}{}", boxes, call.algorithm.empty() ? "" : " by " + call.algorithm,
                                 call.sms == 0 ? "" : fmt::format(" on {} SMs", call.sms)));
}

struct CommonPart {
  using Result = std::optional<CommonStep>;

  template <typename Work>
  Result operator()(const Work& work) const {
    if constexpr (requires { work.experts; })
      return CommonStep{
          fmt::format("{} of tokens {} and experts {}", Work::name, text_of(work.tokens), text_of(work.experts))};
    return std::nullopt;
  }
  Result operator()(const own::Collect& collect) const {
    return CommonStep{"collect of tokens " + text_of(collect.tokens)};
  }
  Result operator()(const own::SharedExperts& /*unused*/) const { return CommonStep{own::SharedExperts::name}; }
  Result operator()(const own::Barrier& barrier) const { return common_step(own::Barrier::name, barrier.group, ""); }
  Result operator()(const own::AllGather& gather) const {
    return common_step(gather, gather.source.buffer + " to " + listed(gather.targets));
  }
  Result operator()(const own::ReduceScatter& scatter) const { return common_step(scatter, listed(scatter.sources)); }
  Result operator()(const own::AllReduce& reduce) const {
    return common_step(reduce, text_of(reduce.source) + " to " + text_of(reduce.target));
  }
  Result operator()(const own::Shipped& shipped) const {
    return CommonStep{fmt::format("{} {}", shipped.schedule, shipped.knobs)};
  }
};

std::vector<CommonStep> common_steps_of(const std::vector<own::Step>& steps) {
  std::vector<CommonStep> calls;
  for (const own::Step& step : steps) {
    std::optional<CommonStep> call = std::visit(CommonPart{}, step.work);
    if (!call) continue;
    // The combines of the same tokens go one way, which the first rank's steps are checked for.
    if (const auto* combine = std::get_if<own::Combine>(&step.work))
      call->kind += fmt::format(" on stream {} and {} SMs", step.stream, combine->sms);
    if (step.in_kernel) call->kind += " in a kernel";
    calls.push_back(std::move(*call));
  }
  calls.push_back({"no more"});
  return calls;
}

}  // namespace

void require_same_collectives(const OwnSchedule& schedule) {
  std::vector<std::vector<CommonStep>> calls(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) calls[rank] = common_steps_of(schedule.steps(rank));
  const auto refuse = [&](size_t at, int first, int second) {
    const auto text = [&](int rank) { return calls[rank][at].kind + calls[rank][at].details; };
    throw CheckFailed(
        fmt::format("all ranks must call the same barriers and collectives, but after {} of them "
                    "rank {} calls {:.200}, and rank {} {:.200}",
                    at, first, text(first), second, text(second)));
  };
  // Every list ends with "no more", so a shorter one differs before its end.
  for (size_t at = 0; at < calls.front().size(); ++at) {
    for (int rank = 1; rank < schedule.ranks(); ++rank) {
      if (calls[rank][at].kind != calls[0][at].kind) refuse(at, 0, rank);
    }
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      const CommonStep& own = calls[rank][at];
      for (const int member : own.group.empty() ? Group{0, 1} : own.group) {
        if (calls[member][at].details != own.details) refuse(at, member, rank);
      }
    }
  }
}

}  // namespace fusesim
