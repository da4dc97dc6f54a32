#include "fusesim/viewer/what_if.hpp"

#include <cmath>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/commands/predict_command.hpp"
#include "fusesim/models/own/schedule_file.hpp"

namespace fusesim::viewer {
namespace {

constexpr int doublings_each_way = 3;
/// The value that a knob is scaled from when the query leaves it to the schedule.
constexpr double usual_chunks = 4;

/// A change's flag and value, as in "--launch graph". A switch has the value "yes".
std::pair<std::string, std::string> flag_of(const replay::Change& change) {
  const std::vector<std::string> words = split(change.flags, " ");
  return {words.at(0).substr(2), words.size() > 1 ? words[1] : "yes"};
}

/// The key and the factor of a setting, as in "link.bandwidth=2x".
std::pair<std::string, double> factor_of(const std::string& setting) {
  const size_t equals = setting.find('=');
  return {setting.substr(0, equals), std::strtod(setting.substr(equals + 1).c_str(), nullptr)};
}

Outcome replay_trace(const Question& question, replay::Costs costs) {
  const Flags flags = question.all_flags();
  const replay::Workload& workload = question.recording->workload(flags, costs);
  Outcome outcome{.runs = {question.recording->original()}, .schedule = "the replay"};
  if (!question.changes_anything()) return outcome;
  const Seconds before = replay::replay(workload, {}, costs).span;
  const replay::Replayed after = replay::replay(workload, flags, costs);
  const auto [shortest, longest] = span_range(workload, flags, after, costs);
  // The replayed timeline has no host, so the verdict comes from its graph.
  const auto diagnose = [&](const Trace& /*unused*/) { return replay::Diagnosis{verdict_of(workload, after)}; };
  outcome.runs.insert(outcome.runs.begin(),
                      std::make_shared<const Run>(replayed_timeline(workload, after),
                                                  std::vector(workload.assumptions.begin(), workload.assumptions.end()),
                                                  diagnose, question.recording->patterns()));
  outcome.verdict =
      fmt::format("The replay takes {}{}, and without any what-if {}.", format_time(after.span),
                  shortest < longest ? fmt::format(" ({} to {})", format_time(shortest), format_time(longest)) : "",
                  format_time(before));
  if (after.span > Seconds{}) outcome.verdict += fmt::format(" That is a speed-up of {:.2f}x.", before / after.span);
  return outcome;
}

Outcome simulate(const Question& question, Catalog& catalog, engine::Worker& worker) {
  if (question.recording) return replay_trace(question, {catalog, worker});
  const commands::PredictResult result =
      commands::run_predict({.operands = {question.op}, .query = question.all_flags()}, catalog, worker);
  if (result.serving) fail("serve has no timeline; to see one of its steps, take model with --engine");
  const Prediction& prediction = result.entries.front().prediction;
  // Even where serial wins, the best of the other schedules is the one worth showing.
  const ScheduleResult& shown =
      prediction.schedules[prediction.losses ? prediction.losses->schedule : prediction.chosen];
  Outcome outcome{.schedule = shown.kind->name, .verdict = prediction.advice};
  const auto add_run = [&](const ScheduleResult& timed, const std::vector<std::string>& warnings) {
    Timeline timeline = predicted_timeline(prediction.query, *timed.kind, worker);
    // The chart of a model's memory is as tall as the device's.
    if (const double bytes = prediction.query.system->device.memory_size; bytes < unlimited)
      timeline.device_bytes = bytes;
    outcome.runs.push_back(std::make_shared<const Run>(std::move(timeline), warnings, diagnosis_of));
  };
  add_run(shown, prediction.warnings);
  // A model with nothing to fuse is the same step twice.
  const ScheduleResult& serial = prediction.schedules.front();
  if (&shown != &serial && !(prediction.query.op->job && shown.time == serial.time)) add_run(serial, {});
  return outcome;
}

/// The speed-up at `moved`, over serial at the same point. For an op that has only serial, the baseline is `question`.
std::optional<CurvePoint> point_at(const Question& question, const Question& moved, const std::string& schedule,
                                   Catalog& catalog, engine::Worker& worker) {
  try {
    if (question.recording) {
      replay::Costs costs(catalog, worker);
      const replay::Workload& workload = question.recording->workload(question.all_flags(), costs);
      const Seconds span = replay::replay(workload, moved.all_flags(), costs).span;
      if (span <= Seconds{}) return std::nullopt;
      return CurvePoint{moved.value_of(moved.knob), replay::replay(workload, {}, costs).span / span};
    }
    const Query query = parse_op_or_schedule(moved.op, moved.all_flags(), catalog);
    const Query baseline =
        schedule == "serial" ? parse_op_or_schedule(question.op, question.all_flags(), catalog) : query;
    const Seconds time = predict_time(query, find_schedule(*query.op, schedule), worker);
    if (time <= Seconds{}) return std::nullopt;
    return CurvePoint{moved.value_of(moved.knob), predict_time(baseline, query.op->schedules.front(), worker) / time};
  } catch (const Error&) {
    // The curve ends where the query is no longer valid.
    return std::nullopt;
  }
}

}  // namespace

Question Question::of(const std::string& op, const Flags& flags) {
  Catalog catalog;
  const Query query = parse_op_or_schedule(op, flags, catalog);
  Question question{query.op->name,
                    flags,
                    {{"link.bandwidth", 1}, {"network.bandwidth", 1}, {"device.memory_bandwidth", 1}},
                    query.op->sizes.front()};
  if (query.schedule != nullptr) question.flags["schedule"] = query.schedule->name;
  for (const ScheduleKind& kind : query.op->schedules) question.schedules.push_back(kind.name);
  if (!query.own.kinds.empty()) {
    question.op = op;
    question.knob = "link.bandwidth";
    question.has_one_shape = true;
    return question;
  }
  question.flags.erase("ranks");
  for (const auto& [name, value] : query.op->rank_flags
                                       ? query.op->rank_flags(query)
                                       : std::vector{std::pair<std::string, int>("ranks", query.placement.ranks)}) {
    question.flags.emplace(name, std::to_string(value));
    question.rank_knobs.push_back(name);
  }
  // The sizes below include the batch that this stands for.
  question.flags.erase("global-batch");
  for (const auto& [name, size] : query.sizes) question.flags[name] = std::to_string(size);
  return question;
}

Question Question::of_replay(std::shared_ptr<Recording> recording, const Flags& what_if) {
  const bool communicates = std::ranges::any_of(
      recording->original()->ranks, [](const RankStrips& rank) { return rank.figures.overlap.communication_ns() > 0; });
  Question question{
      "replay",
      what_if,
      {{"link.bandwidth", 1}, {"network.bandwidth", 1}, {"device.memory_bandwidth", 1}, {"device.flops", 1}},
      communicates ? "link.bandwidth" : "device.memory_bandwidth",
      std::move(recording)};
  // `all_flags` drops empty flags, so a switch needs a value.
  for (auto& [name, value] : question.flags) {
    if (value.empty()) value.append("yes");
  }
  return question;
}

std::vector<std::string> Question::knobs() const {
  if (recording) {
    std::vector<std::string> rates{"link.bandwidth", "network.bandwidth", "device.memory_bandwidth", "device.flops"};
    // A change of the verdict's may have added one.
    for (const auto& [key, factor] : factors) {
      if (std::ranges::count(rates, key) == 0) rates.push_back(key);
    }
    return rates;
  }
  if (has_one_shape) return {"link.bandwidth", "network.bandwidth", "device.memory_bandwidth"};
  const Op& described = find_op(op);
  std::vector<std::string> names = described.sizes;
  names.insert(names.end(), rank_knobs.begin(), rank_knobs.end());
  if (std::ranges::count(flags_of(described), "chunks") > 0) names.emplace_back("chunks");
  for (const auto& [key, factor] : factors) names.push_back(key);
  return names;
}

double Question::value_of(const std::string& name) const {
  if (factors.contains(name)) return factors.at(name);
  try {
    return flags.contains(name) ? parse_quantity(flags.at(name), name == "bytes" ? Quantity::size : Quantity::number)
                                : usual_chunks;
  } catch (const Error&) {
    return 1;
  }
}

Question Question::scaled(const std::string& name, double factor) const {
  Question moved = *this;
  if (factors.contains(name)) {
    moved.factors[name] *= factor;
  } else {
    moved.flags[name] = fmt::format("{:.0f}", std::max(value_of(name) * factor, 1.0));
  }
  return moved;
}

Flags Question::all_flags() const {
  Flags all = flags;
  std::erase_if(all, [](const auto& flag) { return flag.second.empty(); });
  for (const auto& [key, factor] : factors) {
    if (factor != 1) all["set"] += fmt::format(" {}={:.4g}x", key, factor);
  }
  return all;
}

bool Question::applies(const replay::Change& change) const {
  const auto [flag, value] = flag_of(change);
  if (flag != "set") return flags.contains(flag) && flags.at(flag) == value;
  const auto [key, factor] = factor_of(value);
  return factors.contains(key) && factors.at(key) == factor;
}

void Question::toggle(const replay::Change& change) {
  const bool was_applied = applies(change);
  const auto [flag, value] = flag_of(change);
  if (flag == "set") {
    const auto [key, factor] = factor_of(value);
    factors[key] = was_applied ? 1 : factor;
  } else {
    flags[flag] = was_applied ? "" : value;
  }
}

void Question::reset() {
  std::erase_if(flags, [](const auto& flag) {
    return flag.first != "from" && flag.first != "wire" && flag.first != "ranks-per-node";
  });
  for (auto& [key, factor] : factors) factor = 1;
}

bool Question::changes_anything() const {
  Question plain = *this;
  plain.reset();
  return plain.all_flags() != all_flags();
}

WhatIf::WhatIf(std::function<void()> wake)
    : wake_(std::move(wake)), thread_([this](std::stop_token end) {
        interruption = std::move(end);
        serve();
      }) {}

WhatIf::~WhatIf() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
}

void WhatIf::ask(Question question) {
  const std::scoped_lock lock(mutex_);
  question_ = std::move(question);
  changed_.notify_all();
}

void WhatIf::cancel() {
  const std::scoped_lock lock(mutex_);
  question_.reset();
  news_.reset();
  is_cancelled_ = true;
}

bool WhatIf::is_busy() const {
  const std::scoped_lock lock(mutex_);
  return is_working_ || question_;
}

void WhatIf::wait() const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !is_working_ && !question_; });
}

std::optional<Outcome> WhatIf::take_news() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(news_, std::nullopt);
}

bool WhatIf::is_outdated() const {
  const std::scoped_lock lock(mutex_);
  return is_closing_ || is_cancelled_ || question_;
}

void WhatIf::publish(const Outcome& outcome) {
  {
    const std::scoped_lock lock(mutex_);
    if (!is_cancelled_) news_ = outcome;
  }
  wake_();
}

void WhatIf::serve() {
  Catalog catalog;
  std::optional<engine::Worker> worker;
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closing_ || question_; });
    if (is_closing_) return;
    const Question question = *std::exchange(question_, std::nullopt);
    is_working_ = true;
    is_cancelled_ = false;
    lock.unlock();
    try {
      if (!worker) worker.emplace();
      Outcome outcome = simulate(question, catalog, *worker);
      publish(outcome);
      for (int doubling = -doublings_each_way; doubling <= doublings_each_way && !is_outdated(); ++doubling) {
        const auto point =
            point_at(question, question.scaled(question.knob, std::exp2(doubling)), outcome.schedule, catalog, *worker);
        if (point && (outcome.curve.empty() || point->value > outcome.curve.back().value))
          outcome.curve.push_back(*point);
      }
      if (!is_outdated()) publish(outcome);
    } catch (const std::exception& error) {
      publish({.error = error.what()});
    }
    lock.lock();
    is_working_ = false;
    lock.unlock();
    changed_.notify_all();
    wake_();
  }
}

}  // namespace fusesim::viewer
