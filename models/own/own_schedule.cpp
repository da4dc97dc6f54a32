#include "fusesim/models/own/own_schedule.hpp"

#include <set>

#include "fusesim/models/check/check.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/models/own/common_steps.hpp"
#include "fusesim/models/own/lowering.hpp"
#include "fusesim/models/own/persistent_kernels.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

constexpr size_t most_scratch_buffers = 256;
constexpr size_t most_steps = 250'000;

bool shapes_buffers(const Op& op, const std::string& flag) {
  return std::ranges::count(op.sizes, flag) > 0 || flag == "ranks" || flag == "dtype" || flag == "out-dtype" ||
         std::ranges::count(*op.own_schedules_fix, flag) > 0;
}

/// The query without what does not shape its buffers.
Query shape_of(Query query) {
  query.op = &find_op(query.op->name);
  require_open_to_own_schedules(*query.op);
  if (query.placement.ranks < 2 || query.placement.ranks > most_ranks_to_check)
    throw TooLarge(fmt::format("a schedule of one's own is for 2 to {} ranks", most_ranks_to_check));
  query.schedule = nullptr;
  query.algorithm = Algorithm::library;
  query.baseline.reset();
  query.sms.reset();
  query.options.get<ExpertWork>() = {};
  query.options.get<GivenBlocks>() = {};
  return query;
}

Query shape_of(const std::string& name, Flags flags) {
  const Op& op = find_op(name);
  require_open_to_own_schedules(op);
  refuse_foreign_flags(op, flags);
  for (const auto& [flag, value] : flags) {
    if (!shapes_buffers(op, flag)) fail("--{}: a schedule holds only its shape; give this when you predict", flag);
  }
  if (!parse_count(flags, "ranks", 2, most_ranks_to_check)) fail("--ranks is missing");
  flags.emplace("system", "ideal");
  Catalog catalog;
  return parse_query(op.name, flags, catalog);
}

Program keys_of(const Query& shape, int rank) {
  const auto& call = shape.options.get<AttentionCall>();
  const Chunks chunks{shape.placement.ranks, call.shape.batch, call.shape.queries, /*is_zigzag=*/true};
  const int64_t columns = call.shape.key_heads * (call.shape.width + call.shape.value_width);
  return {{{own_keys_name, chunks.rows_on(rank), columns, call.key_dtype, Buffer::Role::input},
           {landed_keys_name, chunks.ranks * chunks.most_rows(), columns, call.key_dtype}}};
}

/// The inputs and outputs of `serial`, and the stages that its promises name.
Program operands_of(const Query& shape, int rank) {
  if (shape.routing) return {};
  if (shape.op->name == "attention") return keys_of(shape, rank);
  Program serial = make_schedule(shape, shape.op->schedules.front()).program(rank, true);
  std::vector<Region*> promised;
  for (Promise& promise : serial.promises) std::ranges::copy(regions_in(promise), std::back_inserter(promised));
  std::set<int> stages;
  for (const Region* region : promised) stages.insert(region->buffer);
  Program operands;
  std::vector<int> numbers;
  for (int index = 0; index < std::ssize(serial.buffers); ++index) {
    numbers.push_back(static_cast<int>(operands.buffers.size()));
    if (serial.buffers[index].role != Buffer::Role::scratch || stages.contains(index))
      operands.buffers.push_back(serial.buffers[index]);
  }
  for (Region* region : promised) region->buffer = numbers[region->buffer];
  operands.promises = std::move(serial.promises);
  return operands;
}

const Contribution* first_use(const Program& operands, const KernelFunction& function) {
  for (const Promise& promise : operands.promises) {
    const auto found = std::ranges::find(promise.contributions, &function, &Contribution::function);
    if (found != promise.contributions.end()) return &*found;
  }
  return nullptr;
}

/// The flags that a file needs to give the same buffers.
Flags flags_for(const Query& shape, const Program& operands) {
  Flags flags{{"ranks", std::to_string(shape.placement.ranks)}, {"dtype", name_of(shape.dtype)}};
  for (const auto& [name, size] : shape.sizes) {
    if (shapes_buffers(*shape.op, name)) flags[name] = std::to_string(size);
  }
  if (shape.out_dtype != default_output(shape.dtype) && std::ranges::count(shape.op->common_flags, "out-dtype") > 0)
    flags["out-dtype"] = name_of(shape.out_dtype);
  if (const Contribution* norm = first_use(operands, norm_function))
    flags["epsilon"] = fmt::format("{}", norm->epsilon);
  if (const Contribution* codes = first_use(operands, quantised_function)) flags["quant"] = name_of(codes->codes);
  if (const auto& call = shape.options.get<AttentionCall>(); shape.op->name == "attention")
    flags.insert({{"value-dim", std::to_string(call.shape.value_width)}, {"kv-dtype", name_of(call.key_dtype)}});
  return flags;
}

/// A sentence on the first keys that a rank does not attend to, if there are any.
std::string keys_left_out(const OwnSchedule& schedule) {
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::set<int> seen;
    for (const own::Step& step : schedule.steps(rank)) {
      if (const auto* attend = std::get_if<own::Attend>(&step.work))
        seen.insert(attend->owners.begin(), attend->owners.end());
    }
    for (int owner = 0; owner < schedule.ranks(); ++owner) {
      if (!seen.contains(owner)) return fmt::format("Rank {} never attends to the keys of rank {}. ", rank, owner);
    }
  }
  return "";
}

}  // namespace

void require_open_to_own_schedules(const Op& op) {
  if (op.own_schedules_fix) return;
  std::vector<std::string> ops;
  for (const Op& each : all_ops()) {
    if (each.own_schedules_fix) ops.push_back(each.name);
  }
  fail("a schedule of one's own is for {}, not {}", join(ops), op.name);
}

OwnSchedule::OwnSchedule(std::string name, const std::string& op, const Flags& flags)
    : name_(std::move(name)), flags_(flags), shape_(shape_of(op, flags)), steps_(ranks()) {
  find_operands();
}

OwnSchedule::OwnSchedule(std::string name, const Query& query)
    : name_(std::move(name)), shape_(shape_of(query)), steps_(ranks()) {
  find_operands();
  flags_ = flags_for(shape_, operands_.front());
}

std::string OwnSchedule::key_of(const Query& query) {
  const Query shape = shape_of(query);
  const Program operands = operands_of(shape, 0);
  std::string key = fmt::format("{} {} {}", shape.op->name, shape.placement.ranks_on(0), shape.system->device.sms);
  for (const auto& [flag, value] : flags_for(shape, operands)) key += fmt::format(" {}={}", flag, value);
  // Under a mask a rank needs fewer keys, so a proof holds only for that mask.
  const AttentionShape& attention = shape.options.get<AttentionCall>().shape;
  key += fmt::format(" {} {}", attention.causal, attention.window);
  for (const Buffer& buffer : operands.buffers)
    key += fmt::format(" {}:{}x{}:{}", buffer.name, buffer.rows, buffer.columns, name_of(buffer.dtype));
  return key;
}

void OwnSchedule::find_operands() {
  require_plain_name("schedule", name_);
  for (const ScheduleKind& kind : shape_.op->schedules) {
    if (kind.name == canonical_name(name_)) fail("{} has a schedule '{}' already; take another name", op(), kind.name);
  }
  for (int rank = 0; rank < ranks(); ++rank) operands_.push_back(operands_of(shape_, rank));
}

int64_t OwnSchedule::size(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto& [known, size] : shape_.sizes) {
    if (known == name) return size;
    names.push_back(known);
  }
  fail_unknown("size", name, names);
}

const Contribution* OwnSchedule::promised(const KernelFunction& function) const {
  return first_use(operands_.front(), function);
}

void OwnSchedule::require_rank(int rank) const {
  if (rank < 0 || rank >= ranks()) fail("there is no rank {}; the ranks are 0 to {}", rank, ranks() - 1);
}

std::vector<Buffer> OwnSchedule::buffers(int rank) const {
  require_rank(rank);
  std::vector<Buffer> all = operands_[rank].buffers;
  all.insert(all.end(), scratch_.begin(), scratch_.end());
  return all;
}

const Buffer& OwnSchedule::find(const std::string& name, int rank) const {
  require_rank(rank);
  std::vector<std::string> names;
  for (const std::vector<Buffer>* some : {&operands_[rank].buffers, &scratch_}) {
    if (const auto found = std::ranges::find(*some, name, &Buffer::name); found != some->end()) return *found;
  }
  std::ranges::transform(buffers(rank), std::back_inserter(names), &Buffer::name);
  fail_unknown("buffer", name, names);
}

own::Box OwnSchedule::buffer(const std::string& name, int rank) const {
  const Buffer& found = find(name, rank);
  return {name, {0, found.rows}, {0, found.columns}};
}

own::Box OwnSchedule::scratch(const std::string& name, int64_t rows, int64_t columns, std::optional<DType> dtype) {
  require_plain_name("buffer", name);
  const std::vector<Buffer> known = buffers(0);
  if (std::ranges::count(known, name, &Buffer::name) > 0) fail("there is a buffer '{}' already", name);
  if (scratch_.size() == most_scratch_buffers) fail("the limit is {} scratch buffers", most_scratch_buffers);
  if (std::min(rows, columns) < 1 || std::max(rows, columns) > largest_dimension ||
      real(rows) * real(columns) > most_elements)
    fail("buffer '{}': {} x {} is empty or too large; a matrix may have 2^48 elements at most", name, rows, columns);
  const DType type = dtype.value_or(result_dtype());
  if (!is_wide_float(type) && std::ranges::count(known, type, &Buffer::dtype) == 0)
    fail("buffer '{}': it may be fp32, fp16, bf16 or of an operand's dtype, and not {}", name, name_of(type));
  scratch_.push_back({name, rows, columns, type});
  return buffer(name, 0);
}

void OwnSchedule::add(int rank, own::Step step) {
  require_rank(rank);
  if (steps_[rank].size() >= most_steps / ranks()) fail("the limit is {} steps over all ranks", most_steps);
  StepForm(*this, rank, step).require();
  steps_[rank].push_back(std::move(step));
}

Query OwnSchedule::unproven_query(const Flags& machine, Catalog& catalog) const {
  Flags all = machine;
  for (const auto& [flag, value] : machine) {
    if (shapes_buffers(*shape_.op, flag) && (!flags_.contains(flag) || flags_.at(flag) != value))
      fail("--{}: the schedule was written for one shape, and that fixes this flag; write it again for another", flag);
  }
  all.insert(flags_.begin(), flags_.end());
  all.erase("schedule");
  Query query = parse_query(op(), all, catalog);
  add_own(query, {std::make_shared<const OwnKind>(OwnKind{op(), own_schedule_kind(name_, build_of(*this))})});
  query.schedule = parse_flag(machine, "schedule", [&](const std::string& text) {
                     return &find_schedule(*query.op, text);
                   }).value_or(&query.op->schedules.back());
  return query;
}

void OwnSchedule::prove(const Query& query) const {
  const BuildProgram build = build_of(*this);
  Query alone = routes() ? with_few_tokens(query, steps_.front()) : query;
  alone.options.get<GivenBlocks>() = {};
  const std::vector<Finding> findings = check(schedule_of(alone, alone.placement, build)).findings;
  if (findings.empty()) return;
  throw CheckFailed(fmt::format("{} fails its check. {}The first finding is: {}: {}", name_,
                                attends() ? keys_left_out(*this) : "", name_of(findings.front().kind),
                                findings.front().message));
}

Query OwnSchedule::query(const Flags& machine, Catalog& catalog) const {
  Query query = unproven_query(machine, catalog);
  prove(query);
  return query;
}

BuildProgram build_of(OwnSchedule schedule) {
  require_same_collectives(schedule);
  for (int rank = 0; rank < schedule.ranks(); ++rank) require_spare_sms(schedule.steps(rank), rank);
  if (schedule.routes()) require_whole_layer(schedule.steps(0));
  const auto kept = std::make_shared<const OwnSchedule>(std::move(schedule));
  return [kept, symmetry = std::make_shared<const Symmetry>(*kept)](Builder& b, const Query& query) {
    OwnLowering(*kept, *symmetry, query, b).write();
  };
}

}  // namespace fusesim
