#include "fusesim/models/schedule/builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/models/hardware/network.hpp"

namespace fusesim {

namespace {

/// `part` counts its ranks within `group`.
Group within(Group group, Group part) { return {group[part.first], part.size, part.stride * group.stride}; }

void name_true_ranks(Task& task, Group group) {
  const auto rename = [&](int& rank) { rank = rank == everyone ? everyone : group[rank]; };
  const auto narrow = [&](Group& part) { part = part.empty() ? group : within(group, part); };
  if (auto* transfer = std::get_if<Transfer>(&task.work)) {
    rename(transfer->from);
    rename(transfer->to);
    narrow(transfer->group);
  } else if (auto* signal = std::get_if<Signal>(&task.work)) {
    rename(signal->to);
    narrow(signal->group);
  }
}

/// Whether groups of this size and stride cover all ranks, and each meets nodes and leaves as the others do.
bool lie_alike(const System& system, Placement placement, Group group) {
  const int span = group.size * group.stride;
  const auto nests = [](int a, int b) { return a % b == 0 || b % a == 0; };
  const auto fits = [&](int unit) { return nests(unit, span) && nests(unit, group.stride); };
  // A part of a mesh has only some of its links.
  const bool keeps_mesh = group.stride >= placement.ranks_on(0) || (group.stride == 1 && span >= placement.ranks_on(0));
  return placement.ranks % span == 0 && (system.link.topology != Topology::mesh || keeps_mesh) &&
         fits(placement.ranks_on(0)) && fits(period_of(system, placement));
}

}  // namespace

Builder::Builder(const System& system, Placement placement, int rank, bool with_promises, bool pads)
    : system_(&system), placement_(placement), rank_(rank), with_promises_(with_promises), pads_(pads) {
  program_.symmetric = placement.is_even();
  // Room for a ring, which most programs hold.
  program_.tasks.reserve(std::min<size_t>(4 * placement.ranks + 8, most_tasks_a_rank));
}

int Builder::partner(int step) const {
  const int on_node = placement_.ranks_per_node;
  if (ranks() % on_node != 0) return peer(step);
  const int first_of_node = peer(step / on_node * on_node) / on_node * on_node;
  return first_of_node + (rank_ + step % on_node + on_node) % on_node;
}

Range Builder::shard(Range whole, int owner) {
  if (whole.size() % ranks() == 0) return whole.part(owner, ranks());
  if (pads_) {
    program_.padded = true;
    whole.end = whole.begin + divide_up(whole.size(), ranks()) * ranks();
  } else {
    break_symmetry();
  }
  return whole.part(owner, ranks());
}

Region Builder::declare(Buffer buffer) {
  const Region all{static_cast<int>(program_.buffers.size()), {0, buffer.rows}, {0, buffer.columns}};
  if (embedding_ && buffer.role == Buffer::Role::input && embedding_->inputs->contains(buffer.name))
    return embedding_->inputs->find(buffer.name)->second;
  if (embedding_ && buffer.role == Buffer::Role::output) {
    embedding_->outputs[buffer.name] = all;
    buffer.role = Buffer::Role::scratch;
  }
  buffer.name = scratch_prefix_ + buffer.name;
  program_.buffers.push_back(std::move(buffer));
  return all;
}

Region Builder::input(std::string_view name, int64_t rows, int64_t columns, DType dtype) {
  return declare({std::string(name), rows, columns, dtype, Buffer::Role::input});
}

Region Builder::common_input(std::string_view name, int64_t rows, int64_t columns, DType dtype) {
  return declare({std::string(name), rows, columns, dtype, Buffer::Role::input, /*replicated=*/true});
}

Region Builder::weight(std::string_view name, int64_t rows, int64_t columns, DType dtype, bool is_common) {
  return declare({std::string(name), rows, columns, dtype, Buffer::Role::input, is_common,
                  1 / std::sqrt(static_cast<double>(std::max<int64_t>(columns, 1)))});
}

Region Builder::output(std::string_view name, int64_t rows, int64_t columns, DType dtype) {
  return declare({std::string(name), rows, columns, dtype, Buffer::Role::output});
}

Region Builder::scratch(std::string_view name, int64_t rows, int64_t columns, DType dtype) {
  return declare({std::string(name), rows, columns, dtype, Buffer::Role::scratch});
}

void Builder::with_own_scratch(std::string_view prefix, const std::function<void()>& build) {
  const std::string outer = std::exchange(scratch_prefix_, scratch_prefix_ + std::string(prefix) + " ");
  build();
  scratch_prefix_ = outer;
}

Region Builder::scratch_like(std::string_view name, const Region& like, int copies) {
  const std::string full_name = scratch_prefix_ + std::string(name);
  const auto known = std::ranges::find(program_.buffers, full_name, &Buffer::name);
  if (known != program_.buffers.end()) {
    return {static_cast<int>(known - program_.buffers.begin()), {0, known->rows}, {0, known->columns}};
  }
  const Buffer& model = program_.buffers.at(like.buffer);
  return scratch(name, copies * model.rows, model.columns, model.dtype);
}

Flag Builder::new_flag(int number) {
  program_.flags = std::max(program_.flags, number + 1);
  return Flag{number};
}

Flag Builder::shared_flag() { return new_flag(2 * shared_flags_++); }
Flag Builder::local_flag() { return new_flag(2 * local_flags_++ + 1); }

Placement placement_of(Group group, Placement all) {
  const int on_first_node =
      static_cast<int>(divide_up((all.node_of(group.first) + 1) * all.ranks_per_node - group.first, group.stride));
  return {group.size, std::min(on_first_node, group.size), all.stride, all.nodes_apart};
}

void Builder::in_group(Group group, const std::function<void()>& build) {
  if (group.size == ranks()) return build();
  if (!lie_alike(*system_, placement_, group)) break_symmetry();
  const Placement all = std::exchange(placement_, placement_of(group, placement_));
  if (!placement_.is_even()) break_symmetry();
  const int own = std::exchange(rank_, group.index_of(rank_));
  const Group outer = std::exchange(group_, within(group_, group));
  build();
  group_ = outer;
  rank_ = own;
  placement_ = all;
}

Flag Builder::record(Stream stream) {
  const Flag event = local_flag();
  then(stream, "event", Signal{rank_, event});
  return event;
}

void Builder::order(Stream earlier, Stream later, bool pacing) {
  then(later, "wait for event", Wait{.flag = record(earlier), .pacing = pacing});
}

void Builder::barrier(Stream stream, bool pacing) {
  if (ranks() == 1) return;
  const Flag arrived = shared_flag();
  launch(stream, "barrier", Opaque{system_->overlap.barrier, Opaque::Role::barrier});
  then(stream, "arrive", Signal{everyone, arrived});
  then(stream, "wait at barrier", Wait{.flag = arrived, .count = ranks(), .pacing = pacing});
}

void Builder::promise(const Region& region, std::vector<Contribution> contributions) {
  for (Contribution& part : contributions) {
    part.rank = group_[part.rank];
    part.weight_rank = group_[part.weight_rank];
  }
  if (with_promises_) program_.promises.push_back({region, std::move(contributions)});
}

void Builder::knob(std::string name, std::string value) {
  if (!embedding_) program_.knobs.emplace_back(std::move(name), std::move(value));
}

Program Builder::finish() && {
  if (program_.streams <= most_streams_an_op) return std::move(program_);
  // Queues leave most of their streams unused, and every stream costs a thread or a lane.
  std::map<Stream, int> numbers{{Stream::main, 0}};
  for (Task& task : program_.tasks)
    task.stream = Stream{numbers.try_emplace(task.stream, numbers.size()).first->second};
  program_.streams = static_cast<int>(numbers.size());
  return std::move(program_);
}

void Builder::append(Task&& task) {
  check_interruption();
  if (program_.tasks.size() >= most_tasks_a_rank) {
    throw TooLarge(
        fmt::format("this schedule has more than {} tasks a rank; use fewer ranks, rows or chunks", most_tasks_a_rank));
  }
  // Doubling up to the limit would need half as much memory again.
  if (program_.tasks.size() == program_.tasks.capacity() && program_.tasks.size() >= most_tasks_a_rank / 4)
    program_.tasks.reserve(most_tasks_a_rank);
  if (!group_.empty()) name_true_ranks(task, group_);
  task.stream = Stream{static_cast<int>(task.stream) + first_stream_};
  if (embedding_) {
    task.label = fmt::format("{}: {}", embedding_->name, task.label);
    enter_stream(task.stream);
  }
  program_.streams = std::max(program_.streams, static_cast<int>(task.stream) + 1);
  launches_ += task.launched ? 1 : 0;
  program_.tasks.push_back(std::move(task));
}

}  // namespace fusesim
