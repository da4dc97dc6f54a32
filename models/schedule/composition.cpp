#include <utility>

#include <fmt/core.h>
#include "fusesim/models/schedule/builder.hpp"

namespace fusesim {

void Builder::enter_stream(Stream stream) {
  Embedding& op = *embedding_;
  if (stream == op.main || !op.streams.insert(stream).second) return;
  if (op.streams.size() == 1) {
    op.begun = local_flag();
    program_.tasks.insert(program_.tasks.begin() + static_cast<std::ptrdiff_t>(op.first_task),
                          {Signal{op.rank, op.begun}, "event", op.main});
  }
  program_.tasks.push_back({Wait{op.begun}, "wait for event", stream});
}

Regions Builder::embed(std::string_view name, Group group, const Regions& inputs, const std::function<void()>& build) {
  const bool was_symmetric = program_.symmetric;
  const Stream main{first_stream_};
  if (embedding_) enter_stream(main);
  std::optional<Embedding> outer = std::exchange(
      embedding_, Embedding{.name = embedding_ ? fmt::format("{}: {}", embedding_->name, name) : std::string(name),
                            .inputs = &inputs,
                            .first_task = program_.tasks.size(),
                            .main = main,
                            .rank = group_[rank_]});
  with_own_scratch(name, [&] { in_group(group, build); });
  Embedding op = *std::exchange(embedding_, std::nullopt);
  // In groups of one, every rank does the same as the first.
  if (group.size == 1) program_.symmetric = was_symmetric;
  for (const Stream stream : op.streams) order(Stream{static_cast<int>(stream) - first_stream_}, Stream::main);
  embedding_ = std::move(outer);
  return std::move(op.outputs);
}

void Builder::on_queue(int queue, const std::function<void()>& build) {
  const int outer = std::exchange(first_stream_, first_stream_ + queue * most_streams_an_op);
  build();
  first_stream_ = outer;
}

void Builder::keep_in_step() {
  if (ranks() == 1) return;
  const Flag arrived = shared_flag();
  then(Stream::main, "arrive", Signal{.to = everyone, .flag = arrived, .is_instant = true});
  then(Stream::main, "wait for the other ranks", Wait{.flag = arrived, .count = ranks(), .pacing = true});
}

void Builder::end_section(std::string name, double repeats) {
  program_.sections.push_back({std::move(name), program_.tasks.size(), repeats});
}

Region Builder::between(std::string_view name, int64_t rows, int64_t columns, DType dtype, bool is_output) {
  return declare({.name = std::string(name),
                  .rows = rows,
                  .columns = columns,
                  .dtype = dtype,
                  .role = is_output ? Buffer::Role::output : Buffer::Role::scratch,
                  .is_handed_on = true});
}

void Builder::hand_on(const std::vector<Region>& sources, const Region& target) {
  if (!with_promises_ || target.empty()) return;
  fuse(Stream::main, "hand on", Sum{sources, target});
  std::vector<Contribution> terms;
  terms.reserve(sources.size());
  for (const Region& source : sources) terms.push_back({rank_, source});
  promise(target, std::move(terms));
}

Region Builder::handed_on(std::string_view name, const Region& source, DType dtype, bool is_output) {
  const Region target = between(name, source.rows.size(), source.columns.size(), dtype, is_output);
  Range rows = is_input(source) ? source.rows : Range{source.rows.end, source.rows.begin};
  for (const Promise& each : program_.promises) {
    if (each.region.buffer == source.buffer)
      rows = {std::min(rows.begin, each.region.rows.begin), std::max(rows.end, each.region.rows.end)};
  }
  rows = rows.overlap(source.rows);
  hand_on({source.with_rows(rows)}, target.with_rows(rows.shifted(-source.rows.begin)));
  return target;
}

}  // namespace fusesim
