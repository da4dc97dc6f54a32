#include "fusesim/models/check/context.hpp"

#include <algorithm>

#include "fusesim/base/error.hpp"

namespace fusesim::checking {
namespace {

constexpr int64_t most_tasks = 1'000'000;
constexpr int64_t most_gathered_rows = 4'000'000;

/// Checks the form of one task.
struct Form {
  Context& context;
  TaskId id;

  bool require(bool holds, std::string_view otherwise) const {
    if (!holds) context.report(Finding::Kind::malformed, fmt::format("{} {}", context.describe(id), otherwise));
    return holds;
  }

  bool rank_exists(int rank, Group group) const {
    const Group ranks = context.ranks_in(rank, group);
    return require(ranks.size > 0 && ranks.stride > 0 && ranks.first >= 0 && ranks.last() < context.ranks(),
                   "names a rank that does not exist");
  }

  void region_exists(int on, const Region& region, Group group = {}) const {
    for (const int rank : context.ranks_in(on, group)) {
      const auto& buffers = context.program(rank).buffers;
      if (!require(region.buffer >= 0 && region.buffer < std::ssize(buffers), "names a buffer that does not exist"))
        return;
      const Buffer& buffer = buffers[region.buffer];
      const auto within = [](Range range, int64_t size) {
        return 0 <= range.begin && range.size() >= 0 && range.end <= size;
      };
      if (!within(region.rows, buffer.rows) || !within(region.columns, buffer.columns)) {
        require(false, fmt::format("uses {}, but that buffer is {} x {}", context.describe(Place{rank, region}),
                                   buffer.rows, buffer.columns));
      }
    }
  }

  void flag_exists(Flag flag) const {
    const int number = static_cast<int>(flag);
    require(number >= 0 && number < context.program(id.rank).flags, "names a flag that does not exist");
  }

  void operator()(const AnyKernel auto& kernel) const {
    if (const char* fault = shape_fault(kernel)) require(false, fault);
  }

  void operator()(const Transfer& transfer) const {
    if (!rank_exists(transfer.from, transfer.group) || !rank_exists(transfer.to, transfer.group)) return;
    require(
        transfer.from == id.rank || transfer.to == id.rank || (transfer.from == everyone && transfer.to == everyone),
        "moves data between other ranks");
    region_exists(transfer.from, transfer.source, transfer.group);
    region_exists(transfer.to, transfer.target, transfer.group);
    require(same_shape(transfer.source, transfer.target), "moves between shapes that differ");
    for (const Region& addend : transfer.plus) {
      region_exists(id.rank, addend);
      require(same_shape(addend, transfer.target), "adds shapes that differ");
    }
    if (transfer.notify) flag_exists(*transfer.notify);
  }

  void operator()(const Signal& signal) const {
    rank_exists(signal.to, signal.group);
    flag_exists(signal.flag);
  }

  void operator()(const Wait& wait) const { flag_exists(wait.flag); }
  void operator()(const Opaque& /*unused*/) const {}
};

}  // namespace

Context::Context(const Schedule& schedule) {
  const int ranks = schedule.placement.ranks;
  if (ranks > most_ranks_to_check) {
    fail("--ranks: {} ranks are too many to check; the limit is {}", ranks, most_ranks_to_check);
  }
  int64_t rows = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    programs_.push_back(schedule.program(rank, true));
    result_.tasks += std::ssize(programs_.back().tasks);
    for (const Task& task : programs_.back().tasks) {
      if (const auto* gather = std::get_if<Gather>(&task.work)) rows += std::ssize(gather->rows);
    }
    if (rows / (rank + 1) * ranks > most_gathered_rows)
      fail("more than {} gathered rows are too many to check; use fewer ranks or tokens", most_gathered_rows);
    if (result_.tasks / (rank + 1) * ranks > most_tasks) {
      fail(
          "more than {} tasks are too many to check; use fewer ranks, rows or chunks, or for a model fewer layers or "
          "micro-batches",
          most_tasks);
    }
  }
}

std::string Context::describe(TaskId id) const {
  return fmt::format("rank {} task {} ({})", id.rank, id.index, task(id).label);
}

std::string Context::describe(const Place& place) const {
  const Region& region = place.region;
  return fmt::format("rank {}'s {}[{}:{}, {}:{}]", place.rank, program(place.rank).buffers[region.buffer].name,
                     region.rows.begin, region.rows.end, region.columns.begin, region.columns.end);
}

void Context::report(Finding::Kind kind, std::string message) {
  auto& findings = result_.findings;
  if (findings.size() < most_findings && std::ranges::count(findings, message, &Finding::message) == 0) {
    findings.push_back({kind, std::move(message)});
  }
}

void check_form(Context& context) {
  for (int rank = 0; rank < context.ranks(); ++rank) {
    const Program& program = context.program(rank);
    for (int index = 0; index < std::ssize(program.tasks); ++index) {
      const Form form{context, {rank, index}};
      const int stream = static_cast<int>(program.tasks[index].stream);
      form.require(stream >= 0 && stream < program.streams, "is on a stream that does not exist");
      const auto [read, written] = operands_of(program.tasks[index]);
      for (const Region& region : read) form.region_exists(rank, region);
      for (const Region& region : written) form.region_exists(rank, region);
      std::visit(form, program.tasks[index].work);
    }
  }
}

}  // namespace fusesim::checking
