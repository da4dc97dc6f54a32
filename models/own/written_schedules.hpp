#pragma once

#include <deque>
#include <mutex>

#include "fusesim/models/own/schedule_function.hpp"

namespace fusesim {

/// A function with the schedules that it has written. Every rank of every simulation asks for one, so each is written
/// and proven once. Any thread may call this.
class WrittenSchedules {
 public:
  explicit WrittenSchedules(ScheduleFunction function) : function_(std::move(function)) {}

  const ScheduleFunction& function() const { return function_; }

  /// Writes one rank's program. Throws Declined or FaultySchedule.
  void build(Builder& b, const Query& query);

  std::vector<std::shared_ptr<const OwnSchedule>> all() const;

 private:
  struct Entry;

  std::shared_ptr<Entry> entry_for(const std::string& key);
  void write(Entry& entry, const Query& query, const Flags& knobs);

  ScheduleFunction function_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  std::deque<std::string> keys_by_age_;
  size_t steps_ = 0;  ///< Those of all entries.
};

}  // namespace fusesim
