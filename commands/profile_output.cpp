#include "fusesim/commands/profile_output.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/commands/common/output.hpp"

namespace fusesim::commands {
namespace {

constexpr size_t other_kernels_printed = 3;
constexpr size_t other_kernels_in_json = 20;

std::vector<StepPart> parts_with_time(const ProfileComparison& comparison) {
  std::vector<StepPart> parts;
  std::ranges::copy_if(all_step_parts, std::back_inserter(parts), [&](StepPart part) {
    // A timeline is rounded to nanoseconds, which leaves some in the gaps.
    constexpr Seconds least{1e-7};
    return comparison.predicted[part].whole() > least || comparison.profiled.times[part].whole() > least;
  });
  return parts;
}

std::optional<double> profiled_over_predicted(Seconds predicted, Seconds profiled) {
  return predicted > Seconds{} && profiled > Seconds{} ? std::optional(profiled / predicted) : std::nullopt;
}

std::optional<double> written_factor(const ProfileResult& result, StepPart part) {
  if (!result.written || !result.written->factors.contains(part)) return std::nullopt;
  return result.written->factors.at(part);
}

std::span<const KernelTotal> largest_other_kernels(const ProfileComparison& comparison, size_t most) {
  const std::vector<KernelTotal>& all = comparison.profiled.other_kernels;
  return std::span(all).first(std::min(most, all.size()));
}

std::string heading_of_profile(const ProfileComparison& comparison) {
  const auto& [step, steps, alike, spread] = comparison.chosen;
  std::string which = steps == 1 ? "its only step" : fmt::format("step {}", step.number);
  if (alike > 1) which += fmt::format(", the median of {}{}", alike, alike < steps ? " like the query" : "");
  if (alike < steps) which += fmt::format(", of {} in all", steps);
  return fmt::format("{} beside the profile's rank {}, {}{}:", comparison.schedule->name, comparison.rank, which,
                     step.load ? ", which " + step.load->text() : "");
}

Rows table_of_parts(const ProfileResult& result) {
  const ProfileComparison& comparison = result.comparison;
  const auto times_text = [](std::optional<double> factor) { return factor ? fmt::format("{:.2f}x", *factor) : ""; };
  const auto row_of = [&](std::string name, Seconds predicted, Seconds profiled) {
    return std::vector{std::move(name), format_time(predicted), format_time(profiled),
                       times_text(profiled_over_predicted(predicted, profiled))};
  };
  Rows rows{{"part", "predicted", "profiled", "ratio", "calls", "in profile", result.written ? "new factor" : ""}};
  Rows hidden;
  for (const StepPart part : parts_with_time(comparison)) {
    const PartTime& predicted = comparison.predicted[part];
    const PartTime& profiled = comparison.profiled.times[part];
    auto& row = rows.emplace_back(row_of(name_of(part), predicted.time, profiled.time));
    for (const double calls : {predicted.calls, profiled.calls})
      row.push_back(part < StepPart::waiting ? fmt::format("{:.0f}", calls) : "");
    row.push_back(times_text(written_factor(result, part)));
    // A kernel's early start overlaps a little of the one before it.
    constexpr double least_share = 0.05;
    if (predicted.hidden > least_share * predicted.time || profiled.hidden > least_share * profiled.time)
      hidden.push_back(row_of(fmt::format("hidden {}", name_of(part)), predicted.hidden, profiled.hidden));
  }
  rows.push_back(row_of("step", total_of(comparison.predicted), total_of(comparison.profiled.times)));
  rows.insert(rows.end(), hidden.begin(), hidden.end());
  for (auto& row : rows) row.resize(rows.front().size());
  return rows;
}

std::string notes_on_parts(const ProfileComparison& comparison) {
  std::string text;
  for (const auto& [part, into] : comparison.counted_in)
    text += fmt::format(" The profile has no kernel of {}, so the predicted ones count as {}.", name_of(part),
                        name_of(into));
  if (std::ranges::count(comparison.profiled.is_estimated.values, true) > 0)
    text +=
        " Not all ranks are traced, so the fastest calls of a collective stand for its transfer, and the rest is "
        "waiting.";
  return text;
}

}  // namespace

void print_profile(const ProfileResult& result) {
  const ProfileComparison& comparison = result.comparison;
  fmt::print("\n{}{}", wrap(heading_of_profile(comparison)), format_table(table_of_parts(result), "<>>>>>>", "  "));
  Rows others;
  for (const KernelTotal& kernel : largest_other_kernels(comparison, other_kernels_printed)) {
    constexpr size_t longest_name = 80;
    others.push_back({kernel.name.substr(0, longest_name), format_nanoseconds(kernel.total_ns),
                      fmt::format("{} call{}", kernel.calls, kernel.calls == 1 ? "" : "s")});
  }
  if (!others.empty())
    fmt::print("\nThe largest of the profile's other kernels:\n{}", format_table(others, "<>>", "  "));
  fmt::print("\n{}", wrap(comparison.summary() + notes_on_parts(comparison)));
  if (result.written) fmt::print("Wrote {0}; use it with --system {0}\n", printable(result.written->path));
}

Json profile_json(const ProfileResult& result) {
  const ProfileComparison& comparison = result.comparison;
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json document{{"schedule", comparison.schedule->name},
                {"rank", comparison.rank},
                {"step", comparison.chosen.step.number},
                {"steps", comparison.chosen.steps},
                {"predicted_us", json_microseconds(total_of(comparison.predicted))},
                {"profiled_us", json_microseconds(total_of(comparison.profiled.times))},
                {"largest_difference", name_of(comparison.largest_difference())},
                {"summary", comparison.summary()},
                {"conflicts", comparison.conflicts},
                {"parts", Json::array()},
                {"other_kernels", Json::array()}};
  for (const StepPart part : parts_with_time(comparison)) {
    const PartTime& predicted = comparison.predicted[part];
    const PartTime& profiled = comparison.profiled.times[part];
    document["parts"].push_back({{"part", name_of(part)},
                                 {"predicted_us", json_microseconds(predicted.time)},
                                 {"profiled_us", json_microseconds(profiled.time)},
                                 {"ratio", or_null(profiled_over_predicted(predicted.time, profiled.time))},
                                 {"predicted_calls", std::llround(predicted.calls)},
                                 {"profiled_calls", std::llround(profiled.calls)},
                                 {"predicted_hidden_us", json_microseconds(predicted.hidden)},
                                 {"profiled_hidden_us", json_microseconds(profiled.hidden)},
                                 {"factor", or_null(written_factor(result, part))}});
  }
  for (const KernelTotal& kernel : largest_other_kernels(comparison, other_kernels_in_json)) {
    document["other_kernels"].push_back({{"name", kernel.name},
                                         {"time_us", json_microseconds(std::chrono::nanoseconds(kernel.total_ns))},
                                         {"calls", kernel.calls}});
  }
  if (result.written) document["output"] = result.written->path;
  return document;
}

}  // namespace fusesim::commands
