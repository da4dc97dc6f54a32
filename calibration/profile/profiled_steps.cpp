#include "fusesim/calibration/profile/profiled_steps.hpp"

#include <algorithm>
#include <charconv>

#include "fusesim/base/error.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim {
namespace {

constexpr std::string_view profiler_step = "ProfilerStep#";

/// The first number after `word`; 0 if there is none.
int64_t number_after(std::string_view text, std::string_view word) {
  const size_t at = text.find(word);
  const size_t digit = at == std::string_view::npos ? at : text.find_first_of("0123456789", at + word.size());
  int64_t number = 0;
  if (digit != std::string_view::npos) std::from_chars(text.data() + digit, text.data() + text.size(), number);
  return number;
}

StepLoad load_with(bool prefills, int64_t tokens, int64_t decoding) {
  return {prefills, decoding > 0, !prefills ? decoding : decoding == 0 ? tokens : 0};
}

/// A step with the host's slice that launched it.
struct MarkedStep {
  Range on_host;
  ProfiledStep step;
  int attention_kernels = 0;
};

/// The host's slices whose names pass `marks`, in order of time. A mark within another is the same step.
std::vector<MarkedStep> marks_of(const Profile& profile, bool (*marks)(const std::string&)) {
  const Timeline& timeline = profile.trace.timeline;
  std::vector<const Slice*> slices;
  timeline.for_each_slice(profile.rank, [&](SliceId /*unused*/, const Slice& slice) {
    if (slice.kind == SliceKind::host && marks(timeline.names[slice.name])) slices.push_back(&slice);
  });
  std::ranges::stable_sort(slices, {}, &Slice::start_ns);
  std::vector<MarkedStep> marked;
  for (const Slice* slice : slices) {
    if (!marked.empty() && marked.back().on_host.contains(slice->start_ns)) continue;
    const std::string& name = timeline.names[slice->name];
    const int64_t number = name.starts_with(profiler_step) ? number_after(name, profiler_step) : -1;
    marked.push_back({slice->time(), {number, {}, load_in_annotation(name)}});
  }
  return marked;
}

/// The marks that launched work, and at least so many kernels of attention.
std::vector<ProfiledStep> steps_marked_by(const Profile& profile, bool (*marks)(const std::string&),
                                          int least_attention_kernels = 0) {
  const Timeline& timeline = profile.trace.timeline;
  std::vector<MarkedStep> marked = marks_of(profile, marks);
  timeline.for_each_slice(profile.rank, [&](SliceId id, const Slice& slice) {
    for (const Link& link : is_work(slice.kind) ? links_to(timeline, id) : std::span<const Link>{}) {
      if (link.kind != Link::Kind::launch) continue;
      const int64_t launched = timeline[link.from].start_ns;
      const auto mark =
          std::ranges::upper_bound(marked, launched, {}, [](const MarkedStep& each) { return each.on_host.end; });
      if (mark == marked.end() || !mark->on_host.contains(launched)) continue;
      Range& time = mark->step.time;
      time =
          time.empty() ? slice.time() : Range{std::min(time.begin, slice.start_ns), std::max(time.end, slice.end_ns)};
      const auto known = timeline.classes.find(slice.name);
      if (known != timeline.classes.end() && known->second.computes == "attention") ++mark->attention_kernels;
    }
  });
  std::vector<ProfiledStep> steps;
  for (const MarkedStep& mark : marked) {
    if (mark.step.time.empty() || mark.attention_kernels < least_attention_kernels) continue;
    steps.push_back(mark.step);
    if (mark.step.number < 0) steps.back().number = std::ssize(steps);
  }
  return steps;
}

}  // namespace

bool StepLoad::agrees_with(const StepLoad& other) const {
  return prefills == other.prefills && decodes == other.decodes && (size == other.size || size == 0 || other.size == 0);
}

std::string StepLoad::text() const {
  if (prefills == decodes) return prefills ? "prefills and decodes" : "neither prefills nor decodes";
  if (size == 0) return prefills ? "prefills" : "decodes";
  return prefills ? fmt::format("prefills {} tokens", size) : fmt::format("decodes {} sequences", size);
}

std::optional<StepLoad> load_in_annotation(std::string_view name) {
  // vLLM: execute_context_1(888)_generation_0(0), each with its requests and then its tokens.
  if (name.starts_with("execute_") && name.find("_generation_") != std::string_view::npos)
    return load_with(number_after(name, "context_") > 0, number_after(name, "("), number_after(name, "_generation_"));
  // SGLang: step[DECODE bs=32] or step[EXTEND bs=1 toks=888].
  if (name.starts_with("step[DECODE")) return load_with(false, 0, number_after(name, "bs="));
  if (name.starts_with("step[EXTEND")) return load_with(true, number_after(name, "toks="), 0);
  if (name.starts_with("step[MIXED")) return StepLoad{true, true};
  // TensorRT-LLM: [Executor] _forward_step 65: 1 ctx reqs, 888 ctx tokens, 0 gen reqs. Older ones give no tokens.
  if (!name.starts_with("[Executor] _forward_step")) return std::nullopt;
  const bool has_tokens = name.find("ctx tokens") != std::string_view::npos;
  return load_with(number_after(name, ":") > 0, has_tokens ? number_after(name, "ctx reqs") : 0,
                   number_after(name, has_tokens ? "ctx tokens" : "ctx reqs"));
}

std::vector<ProfiledStep> find_steps(const Profile& profile) {
  std::vector<ProfiledStep> steps =
      steps_marked_by(profile, [](const std::string& name) { return load_in_annotation(name).has_value(); });
  if (steps.empty())
    steps = steps_marked_by(profile, [](const std::string& name) { return name.starts_with(profiler_step); });
  // A piecewise graph holds one layer or less.
  constexpr int fewest_in_a_whole_graph = 3;
  const auto launches_a_graph = [](const std::string& name) { return name.find("GraphLaunch") != std::string::npos; };
  if (steps.empty()) steps = steps_marked_by(profile, launches_a_graph, fewest_in_a_whole_graph);
  if (!steps.empty()) return steps;
  const std::vector<Phase>& phases = profile.trace.phases[profile.rank];
  return {{.time = {phases.front().time.begin, phases.back().time.end}}};
}

ChosenStep choose_step(const Profile& profile, const StepLoad& asked, std::optional<int64_t> number) {
  const std::vector<ProfiledStep> steps = find_steps(profile);
  if (number) {
    const auto found = std::ranges::find(steps, *number, &ProfiledStep::number);
    if (found != steps.end()) return {*found, steps.size()};
    if (steps.size() == 1) fail("--step: the profile has only step {}", steps.front().number);
    fail("--step: the profile has steps {} to {}", steps.front().number, steps.back().number);
  }
  const auto likeness = [&](const ProfiledStep& step) {
    const StepLoad load = step.load.value_or(asked);
    return load.agrees_with(asked) ? 2 : load.agrees_with({asked.prefills, asked.decodes}) ? 1 : 0;
  };
  const int most = likeness(std::ranges::max(steps, {}, likeness));
  std::vector<std::pair<int64_t, size_t>> alike;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (likeness(steps[index]) == most)
      alike.emplace_back(overlap_in(profile.trace.phases[profile.rank], steps[index].time).compute_ns(), index);
  }
  std::ranges::sort(alike);
  // A profiler may cut its first or last step short, so of two the longer counts.
  return {steps[alike[alike.size() / 2].second], steps.size(), alike.size(),
          real(alike.back().first) / real(std::max<int64_t>(alike.front().first, 1))};
}

}  // namespace fusesim
