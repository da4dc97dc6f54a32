#include "fusesim/sim/engine/lowering.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/models/hardware/network.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/sim/engine/exchange.hpp"

namespace fusesim::engine {
namespace {

constexpr size_t most_tasks = 8'000'000;
constexpr int most_simulated_ranks = 4096;

const Transfer* interleaved(const Task& task) {
  const auto* transfer = std::get_if<Transfer>(&task.work);
  return transfer != nullptr && transfer->interleaved ? transfer : nullptr;
}

/// How many tasks at the start of `tasks` are sent together as one exchange.
size_t exchange_size(std::span<const Task> tasks) {
  const Transfer* first = interleaved(tasks.front());
  if (first == nullptr) return 0;
  return std::ranges::find_if(tasks,
                              [&](const Task& task) {
                                return interleaved(task) == nullptr || interleaved(task)->notify != first->notify ||
                                       task.stream != tasks.front().stream;
                              }) -
         tasks.begin();
}

/// Makes an activity take `factor` times as long. A transfer still carries its whole payload, so it never beats its
/// wire.
void scale_time(Activity& activity, const Note& note, double factor) {
  activity.delay *= factor;
  activity.signal_delay *= factor;
  if (activity.bytes == 0) return;
  const double bytes = factor < 1           ? std::clamp(note.payload / activity.bytes, factor, 1.0)
                       : activity.is_kernel ? 1
                                            : factor;
  activity.bytes *= bytes;
  activity.rate *= bytes / factor;
}

/// Most of a schedule's library GEMMs have one of a few shapes, and finding one's tiling takes longer than simulating
/// it.
class GemmCosts {
 public:
  KernelCost of(const System& system, const Gemm& gemm, GemmTypes types) {
    if (gemm.waves || gemm.grouped || gemm.products.size() > 1) return gemm_cost(system, gemm, types);
    const Product& product = gemm.products.front();
    const auto [entry, is_new] =
        known_.try_emplace({{product.out.rows.size(), product.out.columns.size(), product.input.columns.size(),
                             gemm.whole.m, gemm.whole.n, gemm.whole.k},
                            types.input,
                            types.output,
                            types.quantises,
                            types.narrow_weight});
    if (is_new) entry->second = gemm_cost(system, gemm, types);
    return entry->second;
  }

 private:
  std::map<std::tuple<std::array<int64_t, 6>, DType, DType, bool, std::optional<double>>, KernelCost> known_;
};

/// Appends one rank's program to a plan.
class RankLowering {
 public:
  RankLowering(const System& system, const SimulationOptions& options, Routes& routes, Exchanges& exchanges,
               GemmCosts& gemm_costs, Lowered& result, int rank, const Program& program)
      : system_(system),
        options_(options),
        routes_(routes),
        exchanges_(exchanges),
        gemm_costs_(gemm_costs),
        result_(result),
        rank_(rank),
        program_(program),
        first_lane_(result.plan.lanes.size()),
        streams_(program.streams),
        flags_(2 * program.flags) {
    result.plan.lanes.resize(first_lane_ + program.streams, {rank});
  }

  /// Lowers the program. Returns the time that the busiest stream would take if nothing held it up.
  double run(const Schedule& schedule) {
    const auto& slow = schedule.slow_rank;
    slowdown_ = slow && rank_ % slow->period == slow->rank ? slow->factor : 1;
    kernel_slowdown_ = schedule.kernel_slowdown * schedule.slowest_device;
    startup_share_ = schedule.startup_share;
    is_eager_ = options_.eager && !schedule.has_its_host;
    if (options_.part_factors || options_.labels_parts) parts_ = parts_of_tasks(program_);
    if (schedule.skew > Seconds{}) wait_for_last_rank(schedule.skew);
    end_sections(0);
    for (std::span<const Task> rest = program_.tasks; !rest.empty();) {
      task_ = &rest.front();
      const size_t together = exchange_size(rest);
      together > 0 ? lower_exchange(rest.first(together))
                   : std::visit([this](const auto& work) { this->lower(work); }, task_->work);
      rest = rest.subspan(std::max<size_t>(together, 1));
      end_sections(program_.tasks.size() - rest.size());
    }
    result_.plan.header.flags = std::max(result_.plan.header.flags, flags_);
    double longest = host_time_;
    for (size_t stream = 0; stream < streams_.size(); ++stream) {
      if (streams_[stream].wait) append(stream, {}, {});
      longest = std::max(longest, streams_[stream].busy);
    }
    return longest;
  }

 private:
  struct StreamState {
    int32_t last = none;
    double busy = 0;
    std::optional<Wait> wait;  // A pending wait, which becomes part of the stream's next activity.
    int32_t wait_label = none;
  };

  void wait_for_last_rank(Seconds skew) {
    const auto name = static_cast<int32_t>(result_.labels.add("wait for the last rank"));
    append(0, {.delay = skew.count()}, {.label = name, .kind = SliceKind::communication});
    for (size_t stream = 1; stream < streams_.size(); ++stream) append(stream, {.delay = skew.count()}, {});
  }

  void end_sections(size_t tasks_done) {
    for (; sections_done_ < program_.sections.size() && program_.sections[sections_done_].end <= tasks_done;
         ++sections_done_) {
      append(0, {}, {});
      Seam& seam = result_.seams.emplace_back(Seam{.host_time = host_time_});
      for (const StreamState& state : streams_) seam.last.push_back(state.last);
    }
  }

  size_t stream() const { return static_cast<size_t>(task_->stream); }
  void address(Activity& activity, const Signal& signal) const {
    activity.signal_flag = landed(signal.flag);
    if (signal.to == everyone && signal.group.empty()) return;
    const Group targets = ranks_in(signal.to, signal.group, 0);
    activity.signal_rank = targets.first % result_.plan.header.ranks;
    activity.signal_ranks = targets.size;
    activity.signal_stride = targets.stride;
  }

  StepPart part() const { return parts_[task_ - program_.tasks.data()]; }
  int32_t label() {
    return static_cast<int32_t>(options_.labels_parts ? result_.labels.add(name_of(part()))
                                                      : result_.labels.add(task_->label));
  }

  void append(size_t stream, Activity activity, Note note) {
    Plan& plan = result_.plan;
    StreamState& state = streams_[stream];
    if (options_.without_launches) activity.delay = activity.signal_delay = 0;
    activity.delay *= slowdown_;
    activity.rate /= slowdown_;
    if (state.wait) {
      activity.wait_flag = state.wait->streamed ? arriving(state.wait->flag) : landed(state.wait->flag);
      activity.wait_count = state.wait->count;
      note.wait_label = state.wait_label;
      // As in a profile, waiting for a peer is part of communicating.
      if (is_shared(state.wait->flag)) note.wait_kind = SliceKind::communication;
      state.wait.reset();
    }
    const auto index = static_cast<int32_t>(plan.activities.size());
    (state.last == none ? plan.lanes[first_lane_ + stream].first : plan.activities[state.last].next) = index;
    state.last = index;
    state.busy += activity.delay + activity.signal_delay + activity.solo_flow();
    plan.activities.push_back(activity);
    result_.notes.push_back(note);
  }

  void occupy_host(Seconds time, Activity& activity, Note& note) {
    if (!is_eager_ || options_.without_launches) return;
    note.host_time = static_cast<float>(time.count());
    activity.not_before = host_time_ += time.count();
  }

  void append_work(Activity activity, Note note) {
    note.label = label();
    if (options_.part_factors) scale_time(activity, note, (*options_.part_factors)[part()]);
    // A copy engine raises no flag by itself: the host queues a second command for that.
    const int commands =
        activity.holds_copy_engine ? copies_in(std::get<Transfer>(task_->work)) * (signal_of(*task_) ? 2 : 1) : 1;
    if (task_->launched) occupy_host(commands * system_.host_launch, activity, note);
    append(stream(), activity, note);
  }

  /// Work that moves no bytes still becomes a flow, of one byte over no route, so that its rate can change.
  static void set_flow(Activity& activity, const Route& route, double bytes, Seconds time) {
    if (time <= Seconds{}) return;
    activity.bytes = bytes > 0 ? bytes : 1;
    activity.rate = activity.bytes / time.count();
    activity.route_begin = route.begin;
    activity.route_size = bytes > 0 ? route.size : 0;
  }

  void append_kernel(const KernelCost& cost, bool reserves_sms) {
    if (options_.without_kernels) return append_work({}, {.kind = SliceKind::compute});
    Activity activity{.delay = task_->launched ? startup_share_ * cost.startup.count() : 0,
                      .sms = cost.sms,
                      .is_kernel = true,
                      .reserves_sms = reserves_sms};
    if (cost.bound == Bound::compute) {
      activity.watts = static_cast<float>(cost.power.draw);
      activity.watts_available = static_cast<float>(cost.power.available);
    }
    set_flow(activity, routes_.of_kernel(rank_), cost.memory_bytes, cost.busy * kernel_slowdown_);
    append_work(activity, {.kind = SliceKind::compute, .bound = cost.bound});
  }

  DType dtype_of(const Region& region) const { return program_.buffers[region.buffer].dtype; }

  void lower(const Gemm& gemm) {
    if (gemm.products.empty()) return append_kernel({}, false);
    const GemmTypes types = types_of(gemm, program_.buffers);
    KernelCost cost =
        options_.without_waves ? gemm_share_cost(system_, gemm, types) : gemm_costs_.of(system_, gemm, types);
    if (options_.without_held_sms && gemm.waves && cost.bound == Bound::compute) {
      const double share = cost.sms / system_.device.sms;
      const double lost = std::max(share, static_cast<double>(gemm.waves->sms) / system_.device.sms);
      cost.busy *= lost;
      cost.sms /= lost;
    }
    append_kernel(cost, gemm.waves && gemm.waves->persistent && cost.busy > Seconds{});
    if (gemm.grouped) return;
    const Product& first = gemm.products.front();
    const std::pair shape{gemm.waves || gemm.products.size() > 1
                              ? gemm.whole
                              : GemmShape{first.out.rows.size(), first.out.columns.size(), first.input.columns.size()},
                          dtype_of(first.input)};
    if (result_.gemms.empty() || result_.gemms.back() != shape) result_.gemms.push_back(shape);
    result_.notes.back().gemm = static_cast<int32_t>(result_.gemms.size()) - 1;
  }

  void lower(const AnyKernel auto& /*unused*/) {
    if (task_->traffic == 0 && !task_->launched) return;
    append_kernel(kernel_cost(system_, *task_, program_.buffers), false);
  }

  void lower(const Opaque& opaque) {
    if (opaque.role == Opaque::Role::host) {
      Activity activity;
      Note note;
      occupy_host(opaque.duration, activity, note);
      return append_work(activity, note);
    }
    if (opaque.role == Opaque::Role::handover && !is_eager_) return;
    if (opaque.role == Opaque::Role::launching)
      return append_work({.delay = opaque.duration.count()}, {.kind = SliceKind::host});
    if (opaque.role == Opaque::Role::compute)
      return append_kernel({.busy = opaque.duration, .sms = static_cast<double>(system_.device.sms)}, false);
    append_work({.delay = opaque.duration.count()}, {.kind = SliceKind::communication});
  }

  /// The payload bytes per second if nothing else runs.
  double solo_rate(const Transfer& transfer, const Route& route, double overhead) const {
    if (transfer.from == rank_ && transfer.to == rank_) return local_rate(system_, transfer.mover, transfer.correction);
    const int peers = ranks_of(transfer) - 1;
    const bool to_each_peer = (transfer.from == everyone || transfer.to == everyone) && !uses_switch(transfer.mover);
    // Each copy engine fills one link of a mesh.
    const double served = system_.link.topology == Topology::mesh && transfer.mover == Mover::copy_engine
                              ? std::min(1.0, real(system_.device.copy_engines) / copies_in(transfer))
                              : 1;
    return std::min(served * route.rate / overhead, sm_rate(system_, transfer.sms) / (to_each_peer ? peers : 1));
  }

  /// The time that the sender spends before the first byte leaves.
  Seconds setup_of(const Transfer& transfer, const Route& route) const {
    if (transfer.continues) return {};
    const MoverModel& mover = system_.mover(transfer.mover);
    const bool is_local = transfer.from == rank_ && transfer.to == rank_;
    const Seconds step = is_local ? Seconds{} : mover.step + (route.crosses_nodes ? mover.network_step : Seconds{});
    return ((task_->launched ? mover.startup : Seconds{}) + transfer.times * step) * transfer.correction +
           transfer.fill;
  }

  int ranks_of(const Transfer& transfer) const {
    return ranks_in(everyone, transfer.group, result_.plan.header.ranks * result_.plan.header.copies).size;
  }

  int copies_in(const Transfer& transfer) const {
    return transfer.to == everyone ? std::max(ranks_of(transfer) - 1, 1) : 1;
  }

  /// The share of the memory bandwidth that a transfer at `rate` takes each way, while the rank's peers do the same.
  double memory_share(const Transfer& transfer, double rate) const {
    const double link = system_.link.rate();
    if (transfer.from == everyone || transfer.to == everyone) {
      // All ranks' flows pass each port of the switch, whether or not they are simulated as one.
      const int ranks = ranks_of(transfer);
      if (uses_switch(transfer.mover)) rate = std::min(rate, link / (ranks + (transfer.from == transfer.to ? 1 : 0)));
      // In a pairwise transfer, a rank's memory serves one byte out and one in. Here it serves one for each rank.
      rate *= (ranks + 1) / 2.0;
    }
    return std::min(rate, link) / system_.device.memory_bandwidth;
  }

  void set_interference(Activity& activity, const Transfer& transfer) const {
    const double traffic = memory_share(transfer, activity.rate);
    if (!options_.without_power)
      activity.watts = static_cast<float>(system_.overlap.transfer_power * traffic * system_.device.peak_power);
    if (options_.without_contention) return;
    activity.pressure = static_cast<float>(system_.overlap.kernel_interference * traffic);
    // Copy engines and TMA keep many requests in flight; threads that load and store feel a busy memory's latency.
    const bool by_threads = transfer.mover == Mover::sms || is_library(transfer.mover);
    if (by_threads) activity.yield = static_cast<float>(system_.overlap.transfer_interference);
  }

  void lower(const Transfer& transfer) {
    const Route route = routes_.of_transfer(rank_, transfer);
    const double payload =
        transfer.times * (transfer.source.elements() * size_of(transfer.dtype) + transfer.extra_bytes);
    const double overhead = routes_.overhead(rank_, transfer, route);
    const double rate = solo_rate(transfer, route, overhead);
    const Seconds latency = transfer.times * route.latency *
                            (transfer.continues        ? 0
                             : transfer.to == everyone ? 1
                                                       : transfer.correction);

    Activity activity{.delay = (setup_of(transfer, route) + (transfer.pipelined ? Seconds{} : latency)).count(),
                      .sms = real(system_.device.sms_held_by(transfer.sms)),
                      .signal_delay = transfer.pipelined ? latency.count() : 0,
                      .reserves_sms = transfer.sms > 0 && !options_.without_held_sms,
                      .holds_copy_engine = transfer.mover == Mover::copy_engine};
    set_flow(activity, route, payload * overhead, Seconds(payload / std::min(rate, transfer.most_rate)));
    set_interference(activity, transfer);
    if (transfer.notify) {
      address(activity, {transfer.to, *transfer.notify, transfer.group});
      activity.early_flag = arriving(*transfer.notify);
    }
    const Note note{.kind = SliceKind::communication,
                    .bound = transfer.most_rate < rate ? routes_.outermost_tier() : route.bound,
                    .payload = payload,
                    .from = transfer.from,
                    .to = transfer.to,
                    .group = transfer.group};

    // Data that is forwarded as it arrives may leave early, but cannot land before all of it has come in.
    std::optional<Wait> upstream = streams_[stream()].wait;
    if (!upstream || !upstream->streamed) return append_work(activity, note);
    const Activity landing{.signal_flag = std::exchange(activity.signal_flag, none),
                           .signal_rank = activity.signal_rank,
                           .signal_ranks = activity.signal_ranks,
                           .signal_stride = activity.signal_stride};
    append_work(activity, note);
    upstream->streamed = false;
    streams_[stream()].wait = upstream;
    append(stream(), landing, {});
  }

  /// The stream carries the exchange's slowest share, and each other share gets a lane of its own.
  void lower_exchange(std::span<const Task> transfers) {
    const auto& first = std::get<Transfer>(transfers.front().work);
    Outflow out = exchanges_.send(rank_, transfers);
    const int32_t begun = flags_++;
    const int32_t ended = flags_++;
    const Share slowest = out.shares.empty() ? Share{} : out.shares.front();
    // The exchange counts as a local copy only if all its transfers are local.
    const auto& last = std::get<Transfer>(transfers.back().work);
    const Seconds setup = setup_of(first.to == rank_ ? last : first, {.crosses_nodes = out.crosses_nodes});
    Activity activity{.delay = setup.count(),
                      .sms = real(system_.device.sms_held_by(first.sms)),
                      .early_flag = begun,
                      .signal_rank = rank_,
                      .reserves_sms = first.sms > 0 && !options_.without_held_sms};
    set_flow(activity, slowest.route, slowest.bytes, out.time);
    set_interference(activity, first);
    const Note note{.kind = SliceKind::communication,
                    .bound = out.payload > 0 ? slowest.route.bound : Bound::latency,
                    .payload = out.payload,
                    .from = rank_,
                    .to = rank_,
                    .exchange = static_cast<int32_t>(result_.exchanges.size())};
    result_.exchanges.push_back(std::move(out.payloads));
    std::optional<Wait> upstream = streams_[stream()].wait;
    append_work(activity, note);

    for (size_t index = 1; index < out.shares.size(); ++index) {
      Activity beside{.wait_flag = begun, .wait_count = 1, .signal_flag = ended, .signal_rank = rank_};
      set_flow(beside, out.shares[index].route, out.shares[index].bytes, out.time * slowdown_);
      add_lane(result_, rank_, {&beside, 1}, out.shares[index].route.bound);
    }
    if (out.shares.size() > 1) {
      append(stream(), {.wait_flag = ended, .wait_count = static_cast<int32_t>(out.shares.size()) - 1},
             {.wait_label = label(), .wait_kind = SliceKind::communication});
    }
    if (upstream && std::exchange(upstream->streamed, false)) streams_[stream()].wait = upstream;
    if (streams_[stream()].wait) append(stream(), {}, {});

    std::vector<Activity> early;
    early.reserve(out.receivers.size());
    for (const auto& [rank, count, latency] : out.receivers) {
      early.push_back({.wait_flag = begun,
                       .wait_count = 1,
                       .signal_flag = arriving(*first.notify),
                       .signal_rank = rank,
                       .signal_ranks = count});
      append(stream(),
             {.signal_delay = latency.count(),
              .signal_flag = landed(*first.notify),
              .signal_rank = rank,
              .signal_ranks = count},
             {});
    }
    add_lane(result_, rank_, early);
  }

  void lower(const Signal& signal) {
    const Seconds latency =
        signal.to == rank_ ? system_.overlap.signal : routes_.latency(rank_, signal.to, signal.group);
    Activity activity{.signal_delay = signal.is_instant ? 0 : latency.count()};
    address(activity, signal);
    append(stream(), activity, {});
  }

  void lower(const Wait& wait) {
    if (streams_[stream()].wait) append(stream(), {}, {});
    streams_[stream()].wait = wait;
    streams_[stream()].wait_label = label();
  }

  const System& system_;
  const SimulationOptions& options_;
  Routes& routes_;
  Exchanges& exchanges_;
  GemmCosts& gemm_costs_;
  Lowered& result_;
  int rank_;
  const Program& program_;
  size_t first_lane_;
  std::vector<StreamState> streams_;
  int32_t flags_;
  double slowdown_ = 1;
  double kernel_slowdown_ = 1;
  double startup_share_ = 1;
  bool is_eager_ = false;
  const Task* task_ = nullptr;
  std::vector<StepPart> parts_;
  double host_time_ = 0;
  size_t sections_done_ = 0;
};

int ranks_to_simulate(const System& system, const Program& first, const Schedule& schedule, bool fold) {
  const Placement placement = schedule.placement;
  const int ranks = fold && first.symmetric && !schedule.slow_rank ? period_of(system, placement) : placement.ranks;
  if (const size_t tasks = first.tasks.size() * ranks; tasks > most_tasks || ranks > most_simulated_ranks) {
    const char* way_out =
        ranks < placement.ranks ? "use fewer ranks or chunks"
        : !fold                 ? "leave --no-fold out, or use fewer ranks"
                : "use fewer ranks; or so that it folds, full nodes, no straggler, and even sizes and routing";
    throw TooLarge(fmt::format("this needs about {} tasks on {} simulated ranks, and the limit is {} on {}; {}", tasks,
                               ranks, most_tasks, most_simulated_ranks, way_out));
  }
  return ranks;
}

}  // namespace

Lowered lower(const System& system, const Schedule& schedule, const SimulationOptions& options) {
  const Placement placement = schedule.placement;
  Program program = schedule.program(0, false);
  const int ranks = ranks_to_simulate(system, program, schedule, options.fold);
  const size_t tasks = program.tasks.size() * ranks;

  Lowered result{.knobs = program.knobs, .padded = program.padded, .sections = program.sections};
  // One node of a single op is so little work that classes would save nothing.
  result.may_have_classes = options.fold && (!program.symmetric || schedule.slow_rank || !program.sections.empty());
  Plan& plan = result.plan;
  plan.header = {.ranks = ranks,
                 .copies = placement.ranks / ranks,
                 .sms = system.device.sms,
                 .copy_engines = system.device.copy_engines,
                 .sm_scaling = system.overlap.sm_scaling};
  if (std::ranges::none_of(program.tasks, interleaved)) {
    plan.activities.reserve(tasks);
    result.notes.reserve(tasks);
  }
  Routes routes(system, placement, program.symmetric ? period_of(system, placement) : ranks,
                !options.without_contention, plan);
  Exchanges exchanges(system, routes, result);
  GemmCosts gemm_costs;
  double longest = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank > 0) {
      // The next program then takes the same memory, which is still in the cache.
      program = {};
      program = schedule.program(rank, false);
    }
    longest = std::max(
        longest, RankLowering(system, options, routes, exchanges, gemm_costs, result, rank, program).run(schedule));
  }
  exchanges.receive(!options.without_launches);
  if (longest > 0) plan.header.time_scale = longest;
  result.gauges = routes.gauges();
  return result;
}

}  // namespace fusesim::engine
