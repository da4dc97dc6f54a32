#include "fusesim/models/own/schedule_function.hpp"

#include <filesystem>

#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/models/own/step_form.hpp"
#include "fusesim/models/own/written_schedules.hpp"

namespace fusesim {
namespace {

std::shared_ptr<const OwnKind> kind_of(const std::shared_ptr<WrittenSchedules>& written, std::string digest) {
  const ScheduleFunction& function = written->function();
  const auto build = [written](Builder& b, const Query& query) { written->build(b, query); };
  return std::make_shared<const OwnKind>(
      OwnKind{function.op, own_schedule_kind(function.name, build), function.knobs, std::move(digest)});
}

void require_plain_knobs(std::vector<OwnKnob>& knobs) {
  for (OwnKnob& knob : knobs) {
    knob.name = canonical_name(knob.name);
    require_plain_name("knob", knob.name);
    if (knob.values.empty()) fail("the knob {} has no values", knob.name);
    for (const std::string& value : knob.values) {
      if (value.empty() || value.find_first_of(" ,=:") != std::string::npos || printable(value) != value)
        fail("the knob {}: '{}' must be one word, without ',', '=' or ':'", knob.name, printable(value));
    }
  }
  for (const OwnKnob& knob : knobs) {
    if (std::ranges::count(knobs, knob.name, &OwnKnob::name) > 1) fail("two knobs are named {}", knob.name);
  }
}

bool has_the_operands_of(const OwnSchedule& file, const OwnSchedule& empty) {
  if (file.ranks() != empty.ranks()) return false;
  const auto form = [](const Buffer& buffer) {
    return std::tie(buffer.name, buffer.rows, buffer.columns, buffer.dtype);
  };
  for (int rank = 0; rank < file.ranks(); ++rank) {
    std::vector<Buffer> operands = file.buffers(rank);
    operands.resize(operands.size() - file.scratch().size());
    if (!std::ranges::equal(operands, empty.buffers(rank), {}, form, form)) return false;
  }
  return true;
}

/// Files of one name are a function, which copies the one that has the shape and declines any other shape.
ScheduleFunction function_of(std::vector<OwnSchedule> files) {
  ScheduleFunction function{canonical_name(files.front().name()), files.front().op()};
  if (std::ranges::count(files, function.op, &OwnSchedule::op) != std::ssize(files))
    fail("schedules of two ops are named {}; rename one", function.name);
  function.write = [files = std::move(files)](OwnSchedule& schedule, const Flags& /*unused*/) {
    const auto file =
        std::ranges::find_if(files, [&](const auto& each) { return has_the_operands_of(each, schedule); });
    if (file == files.end()) throw Declined("it was written for another shape");
    for (const Buffer& buffer : file->scratch())
      schedule.scratch(buffer.name, buffer.rows, buffer.columns, buffer.dtype);
    for (int rank = 0; rank < file->ranks(); ++rank) {
      for (const own::Step& step : file->steps(rank)) schedule.add(rank, step);
    }
  };
  return function;
}

OwnKinds kinds_in_files(const std::vector<std::string>& paths, const std::string& digest) {
  std::map<std::string, std::vector<OwnSchedule>> by_name;
  for (const std::string& path : paths) {
    OwnSchedule schedule = read_schedule(path);
    by_name[canonical_name(schedule.name())].push_back(std::move(schedule));
  }
  OwnKinds kinds;
  for (auto& [name, files] : by_name)
    kinds.push_back(kind_of(std::make_shared<WrittenSchedules>(function_of(std::move(files))), digest));
  return kinds;
}

class OwnRegistry {
 public:
  static OwnRegistry& instance() {
    static OwnRegistry registry;
    return registry;
  }

  void add(const std::shared_ptr<const OwnKind>& kind) {
    const std::scoped_lock lock(mutex_);
    if (!functions_.emplace(kind->kind.name, kind).second)
      fail("two schedule functions are named {}; rename one", kind->kind.name);
  }

  void remove(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    functions_.erase(name);
  }

  OwnKinds find(const std::vector<std::string>& items) {
    const std::scoped_lock lock(mutex_);
    OwnKinds kinds;
    std::vector<std::string> paths;
    for (const std::string& item : items) {
      if (const auto known = functions_.find(canonical_name(item)); known != functions_.end()) {
        kinds.push_back(known->second);
      } else if (std::error_code ignored; std::filesystem::exists(item, ignored)) {
        paths.push_back(item);
      } else {
        fail("'{}' is no schedule file, and this program has no schedule function of that name", printable(item));
      }
    }
    if (!paths.empty()) std::ranges::copy(in_files(paths), std::back_inserter(kinds));
    return kinds;
  }

 private:
  struct Files {
    std::string digest;
    OwnKinds kinds;
  };

  /// A sweep or a search parses many queries, which must all get the same schedules. So files are parsed again only if
  /// they have changed.
  const OwnKinds& in_files(const std::vector<std::string>& paths) {
    constexpr size_t largest_file = size_t{64} << 20U;
    constexpr size_t most_lists = 16;
    Digest digest;
    for (const std::string& path : paths) digest.add(read_file(path, largest_file));
    if (files_.size() > most_lists) {
      std::erase_if(files_, [](const auto& list) {
        return std::ranges::all_of(list.second.kinds, [](const auto& kind) { return kind.use_count() == 1; });
      });
    }
    Files& files = files_[paths];
    if (files.digest != digest.text()) files = {digest.text(), kinds_in_files(paths, digest.text())};
    return files.kinds;
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const OwnKind>> functions_;
  std::map<std::vector<std::string>, Files> files_;
};

}  // namespace

ScheduleFunction well_formed(ScheduleFunction function) {
  function.name = canonical_name(function.name);
  require_plain_name("schedule", function.name);
  const Op& op = find_op(function.op);
  function.op = op.name;
  require_open_to_own_schedules(op);
  if (std::ranges::count(op.schedules, function.name, &ScheduleKind::name) > 0)
    fail("{} has a schedule '{}' already; take another name", op.name, function.name);
  if (!function.write) fail("{} has no function that writes it", function.name);
  require_plain_knobs(function.knobs);
  return function;
}

RegisteredFunction::RegisteredFunction(ScheduleFunction function)
    : written_(std::make_shared<WrittenSchedules>(well_formed(std::move(function)))) {
  OwnRegistry::instance().add(kind_of(written_, ""));
}

RegisteredFunction::~RegisteredFunction() { OwnRegistry::instance().remove(written_->function().name); }

std::vector<std::shared_ptr<const OwnSchedule>> RegisteredFunction::written() const { return written_->all(); }

OwnKinds find_own_kinds(const std::string& list) {
  std::error_code ignored;
  const std::vector<std::string> items = std::filesystem::exists(list, ignored) ? std::vector{list} : split(list, ",");
  if (items.empty()) fail("name a schedule function or a schedule file");
  return OwnRegistry::instance().find(items);
}

}  // namespace fusesim
