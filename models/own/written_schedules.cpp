#include "fusesim/models/own/written_schedules.hpp"

#include "fusesim/base/cores.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// Past this many steps, a few hundred megabytes, the oldest schedules are dropped. Some always stay for each thread.
constexpr size_t most_steps_kept = 1'000'000;
constexpr size_t schedules_kept_a_core = 4;

/// The query as if no user's schedule had joined it, since a new schedule's name must not be among its op's.
Query without_own(Query query) {
  query.op = &find_op(query.op->name);
  query.schedule = nullptr;
  query.own = {};
  query.own_op.reset();
  return query;
}

std::string shape_words(const Query& query, const Flags& knobs) {
  std::string text = query.op->name;
  for (const std::string& size : query.op->sizes) text += fmt::format(" --{} {}", size, query.sizes.at(size));
  if (query.sizes.contains("kv-heads")) text += fmt::format(" --kv-heads {}", query.sizes.at("kv-heads"));
  text += fmt::format(" --ranks {}", query.placement.ranks);
  if (query.placement.nodes() > 1) text += fmt::format(" --ranks-per-node {}", query.placement.ranks_per_node);
  if (query.dtype != DType::bf16) text += fmt::format(" --dtype {}", name_of(query.dtype));
  return knobs.empty() ? text : fmt::format("{} --knob {}", text, knob_words(knobs));
}

}  // namespace

struct WrittenSchedules::Entry {
  std::mutex mutex;  ///< Held while the schedule is written or proven.
  std::shared_ptr<const OwnSchedule> schedule;
  BuildProgram build;
  std::optional<std::string> why_declined;
  bool is_proven = false;
  size_t steps = 0;  ///< The owner's mutex guards this.
};

std::shared_ptr<WrittenSchedules::Entry> WrittenSchedules::entry_for(const std::string& key) {
  static const size_t fewest_kept = schedules_kept_a_core * usable_cores();
  const std::scoped_lock lock(mutex_);
  if (const auto known = entries_.find(key); known != entries_.end()) return known->second;
  while (steps_ > most_steps_kept && entries_.size() > fewest_kept) {
    steps_ -= entries_.extract(keys_by_age_.front()).mapped()->steps;
    keys_by_age_.pop_front();
  }
  keys_by_age_.push_back(key);
  return entries_[key] = std::make_shared<Entry>();
}

void WrittenSchedules::write(Entry& entry, const Query& query, const Flags& knobs) {
  std::optional<OwnSchedule> schedule;
  try {
    schedule.emplace(function_.name, query);
  } catch (const Error& error) {
    // The shape lies past the limits of users' schedules, which is no fault of the function's.
    throw Declined(error.what());
  }
  try {
    function_.write(*schedule, knobs);
  } catch (const Declined&) {
    throw;
  } catch (const Error& error) {
    throw CheckFailed(fmt::format("{}: {}", function_.name, error.what()));
  }
  size_t steps = 0;
  for (int rank = 0; rank < schedule->ranks(); ++rank) steps += schedule->steps(rank).size();
  entry.schedule = std::make_shared<const OwnSchedule>(*schedule);
  entry.build = build_of(std::move(*schedule));
  const std::scoped_lock lock(mutex_);
  steps_ += entry.steps = steps;
}

void WrittenSchedules::build(Builder& b, const Query& query) {
  const Flags knobs = knob_values(function_.knobs, query.own.knobs);
  const std::shared_ptr<Entry> entry = entry_for(OwnSchedule::key_of(query) + " " + knob_words(knobs));
  std::unique_lock lock(entry->mutex);
  try {
    if (!entry->schedule && !entry->why_declined) write(*entry, without_own(query), knobs);
    if (!entry->why_declined && !entry->is_proven && query.own.need_proof) {
      entry->schedule->prove(without_own(query));
      entry->is_proven = true;
    }
  } catch (const Declined& reason) {
    entry->why_declined = reason.what();
  } catch (const TooLarge& reason) {
    entry->why_declined = reason.what();
  } catch (const CheckFailed& error) {
    throw FaultySchedule(fmt::format("{}: {}", shape_words(query, knobs), error.what()));
  }
  if (const std::optional<std::string>& reason = entry->why_declined)
    throw Declined(fmt::format("it declines {}: {}", shape_words(query, knobs), printable(*reason)));
  lock.unlock();
  for (const auto& [name, value] : knobs) b.knob(name, value);
  entry->build(b, query);
}

std::vector<std::shared_ptr<const OwnSchedule>> WrittenSchedules::all() const {
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  lock.unlock();
  std::vector<std::shared_ptr<const OwnSchedule>> schedules;
  for (const auto& [key, entry] : entries) {
    const std::scoped_lock entry_lock(entry->mutex);
    if (entry->schedule) schedules.push_back(entry->schedule);
  }
  return schedules;
}

}  // namespace fusesim
