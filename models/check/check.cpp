#include "fusesim/models/check/check.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/models/check/dataflow.hpp"
#include "fusesim/models/check/races.hpp"

namespace fusesim {
namespace {

using checking::Place;
using Use = checking::Races::Use;

/// The memory of one task's rank, for that task's kernel.
class TaskSymbols : public Symbols {
 public:
  TaskSymbols(checking::Dataflow& dataflow, checking::TaskId id) : dataflow_(dataflow), id_(id) {}

  int rank() const override { return id_.rank; }

  void sum(const std::vector<Region>& terms, const Region& out) override {
    std::vector<Place> sources;
    sources.reserve(terms.size());
    for (const Region& term : terms) sources.push_back({id_.rank, term});
    dataflow_.sum(id_, sources, {{id_.rank, out}}, false);
  }

  void weighted_sum(const std::vector<std::pair<Region, double>>& terms, const Region& out) override {
    dataflow_.weighted_sum(id_, terms, out);
  }

  void multiply(const Region& input, const Region& weight, const Region& out, double scale) override {
    dataflow_.multiply(id_, {input, weight, out}, scale);
  }

  void apply(const Promise& result, const std::vector<Region>& operands) override {
    dataflow_.apply(id_, result.contributions.front(), operands, result.region);
  }

 private:
  checking::Dataflow& dataflow_;
  checking::TaskId id_;
};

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

  void operator()(const AnyKernel auto& kernel) const {
    const auto [read, written] = accesses_of(kernel);
    for (const Region& region : read) races.access(id, {id.rank, region}, Use::read);
    for (const Region& region : written) races.access(id, {id.rank, region}, Use::write);
    TaskSymbols symbols(dataflow, id);
    run_on(symbols, kernel);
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

void check_execution(checking::Context& context) {
  checking::Ordering ordering(context);
  checking::Races races(context, ordering);
  checking::Dataflow dataflow(context);
  const bool ended = ordering.walk([&](checking::TaskId id) {
    check_interruption();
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
