#include "fusesim/models/check/check.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/models/check/dataflow.hpp"
#include "fusesim/models/check/races.hpp"

namespace fusesim {
namespace {

using checking::Place;
using Use = checking::Races::Use;

/// Hands one task's reads and writes to the two analyses.
struct Effects {
  const checking::Context& context;
  checking::Races& races;
  checking::Dataflow& dataflow;
  checking::TaskId id;

  std::vector<Place> places(int on, Group group, const Region& region) const {
    std::vector<Place> all;
    for (const int rank : context.ranks_in(on, group)) all.push_back({rank, region});
    return all;
  }

  void sum(const std::vector<Region>& terms, const Region& out) const {
    std::vector<Place> sources;
    sources.reserve(terms.size());
    for (const Region& term : terms) sources.push_back({id.rank, term});
    dataflow.sum(id, sources, {{id.rank, out}}, false);
  }

  void operator()(const Gemm& gemm) const {
    for (const Product& product : gemm.products) dataflow.multiply(id, product);
  }

  void operator()(const Sum& kernel) const { sum(kernel.terms, kernel.out); }
  void operator()(const Gather& gather) const { dataflow.gather(id, gather); }

  void operator()(const ResidualNorm& norm) const {
    sum({norm.input, norm.residual}, norm.residual_out);
    dataflow.apply(id, {id.rank, norm.residual_out, id.rank, norm.weight, 1, RowFunction::norm, norm.epsilon},
                   norm.out);
  }

  void operator()(const SwiGlu& swiglu) const {
    dataflow.apply(id, {.rank = id.rank, .input = swiglu.input, .function = RowFunction::swiglu}, swiglu.out);
  }

  void operator()(const Quantise& quantise) const {
    dataflow.apply(id, {.rank = id.rank, .input = quantise.input, .function = RowFunction::quantised}, quantise.out);
    dataflow.apply(id, {.rank = id.rank, .input = quantise.input, .function = RowFunction::scale}, quantise.scales);
  }

  void apply(const Promise& result) const { dataflow.apply(id, result.contributions.front(), result.region); }
  void operator()(const Transpose& transpose) const { apply(result_of(transpose, id.rank)); }
  void operator()(const Rescale& rescale) const { apply(result_of(rescale, id.rank)); }
  void operator()(const Attention& attention) const {
    for (const Promise& result : results_of(attention, id.rank)) apply(result);
  }

  void operator()(const Transfer& transfer) const {
    std::vector<Place> sources = places(transfer.from, transfer.group, transfer.source);
    for (const Region& addend : transfer.plus) sources.push_back({id.rank, addend});
    const std::vector<Place> targets = places(transfer.to, transfer.group, transfer.target);
    for (const Place& source : sources) races.access(id, source, Use::read);
    for (const Place& target : targets) races.access(id, target, transfer.accumulate ? Use::add : Use::write);
    dataflow.sum(id, sources, targets, transfer.accumulate);
  }

  void operator()(const Opaque& /*unused*/) const {}
  void operator()(const Signal& /*unused*/) const {}
  void operator()(const Wait& /*unused*/) const {}
};

std::vector<Region> rows_read_by(const Gather& gather) {
  std::vector<Region> rows;
  for (const int32_t row : gather.rows) {
    if (row != Gather::no_row)
      rows.push_back(gather.source.with_rows(Range{row, row + 1}.shifted(gather.source.rows.begin)));
  }
  return rows;
}

void check_execution(checking::Context& context) {
  checking::Ordering ordering(context);
  checking::Races races(context, ordering);
  checking::Dataflow dataflow(context);
  const bool ended = ordering.walk([&](checking::TaskId id) {
    check_interruption();
    auto [read, written] = regions_of(context.task(id));
    if (const auto* gather = std::get_if<Gather>(&context.task(id).work)) read = rows_read_by(*gather);
    for (const Region& region : read) races.access(id, {id.rank, region}, Use::read);
    for (const Region& region : written) races.access(id, {id.rank, region}, Use::write);
    std::visit(Effects{context, races, dataflow, id}, context.task(id).work);
  });
  for (int rank = 0; ended && rank < context.ranks(); ++rank) {
    for (const Promise& promise : context.program(rank).promises) races.require_settled({rank, promise.region});
    dataflow.check_promises(rank);
  }
}

}  // namespace

const std::string& name_of(Finding::Kind kind) {
  static const std::vector<std::string> names{"malformed",    "deadlock",       "race",
                                              "unready read", "missing output", "wrong output"};
  return names.at(static_cast<size_t>(kind));
}

Schedule without_wait(Schedule schedule, int rank, int position) {
  schedule.program = [whole = std::move(schedule.program), rank, position](int asked, bool with_promises) {
    Program program = whole(asked, with_promises);
    if (asked != rank) return program;
    int waits = 0;
    for (Task& task : program.tasks) {
      auto* wait = std::get_if<Wait>(&task.work);
      if (wait != nullptr && waits++ == position) wait->count = 0;
    }
    if (position >= waits) fail("rank {} has only {} waits, counted from 0", rank, waits);
    return program;
  };
  return schedule;
}

CheckResult check(const Schedule& schedule) {
  checking::Context context(schedule);
  checking::check_form(context);
  if (!context.has_findings()) check_execution(context);
  return std::move(context).result();
}

}  // namespace fusesim
