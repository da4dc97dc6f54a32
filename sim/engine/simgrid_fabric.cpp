#include "fusesim/sim/engine/simgrid_fabric.hpp"

#include <algorithm>
#include <cmath>
#include <simgrid/kernel/Timer.hpp>
#include <simgrid/kernel/routing/StarZone.hpp>
#include <simgrid/s4u/Comm.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <string>
#include <utility>
#include <vector>

namespace fusesim::engine {
namespace {

namespace s4u = simgrid::s4u;
namespace routing = simgrid::kernel::routing;

/// Runs start at whole steps of the clock between these two powers of two. There a double has one spacing, a hundredth
/// of the fabric's precision, so a run rounds alike wherever it starts.
constexpr double first_origin = 256;
constexpr double clock_limit = 2 * first_origin;
constexpr double origin_step = 1.0 / 16;

/// A zone whose only route is the list of links that was set last. So one platform serves every topology, and a route
/// can hold memories and rate caps as well as wires.
class FreeZone : public routing::StarZone {
 public:
  FreeZone() : StarZone("fabric") {}

  void get_local_route(const routing::NetPoint* /*from*/, const routing::NetPoint* /*to*/, routing::Route* route,
                       double* /*latency*/) override {
    route->link_list_ = links;
  }

  std::vector<simgrid::kernel::resource::StandardLinkImpl*> links;
};

}  // namespace

struct SimGridFabric::State {
  struct Flow {
    int32_t number = 0;
    s4u::CommPtr comm;
  };

  s4u::Engine engine{"fusesim-engine"};
  FreeZone* zone = nullptr;  // The engine owns it.
  s4u::Host* from = nullptr;
  s4u::Host* to = nullptr;
  std::vector<s4u::Link*> links;
  std::vector<double> bandwidths;  // Zero for a link that this run has not set.
  std::vector<size_t> used_links;
  std::vector<Flow> flows;
  std::vector<s4u::CommPtr> stopped;  // SimGrid still reports these after the step that stopped them.
  size_t resources = 0;
  double origin = 0;

  std::vector<double> alarms;  // The pending wake-up times, the earliest last.
  double lateness = 0;         // How late SimGrid's clock is, in a step that an alarm began.
  double last_step = 0;
  std::vector<int32_t> ended;
  bool step_is_due = false;
  const Step* step = nullptr;

  void set_bandwidth(size_t link, double bandwidth) {
    if (bandwidths[link] == bandwidth) return;
    if (std::exchange(bandwidths[link], bandwidth) == 0) used_links.push_back(link);
    links[link]->set_bandwidth(bandwidth);
  }

  // SimGrid reports simultaneous ends one by one. A timer for the same instant fires after the last of them.
  void on_completion(const s4u::Activity& activity) {
    const auto* flow = activity.get_data<Flow>();
    if (flow == nullptr) return;
    ended.push_back(flow->number);
    if (std::exchange(step_is_due, true)) return;
    simgrid::kernel::timer::Timer::set(s4u::Engine::get_clock(), [this] { take_step(); });
  }

  void on_alarm() {
    const double time = alarms.back();
    alarms.pop_back();
    // If flows end just now, their step is about to come.
    if (step_is_due) return;
    lateness = s4u::Engine::get_clock() - origin - std::max(time, last_step);
    take_step();
    lateness = 0;
  }

  void take_step() {
    step_is_due = false;
    last_step = s4u::Engine::get_clock() - origin - lateness;
    std::ranges::sort(ended);
    (*step)(ended);
    ended.clear();
  }
};

SimGridFabric::SimGridFabric(size_t links) : state_(std::make_unique<State>()) {
  xbt_log_control_set("root.thresh:error");
  // The default model imitates TCP. This one shares links fairly and does nothing else.
  for (const char* option :
       {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0", "maxmin/concurrency-limit:-1"}) {
    s4u::Engine::set_config(option);
  }
  s4u::Engine::set_config("maxmin/precision", 1e-10);
  s4u::Engine::set_config("surf/precision", precision);

  State& state = *state_;
  state.zone = new FreeZone();
  s4u::NetZone* zone = state.zone->get_iface();
  state.from = zone->create_host("from", 1);
  state.to = zone->create_host("to", 1);
  state.bandwidths.assign(links, 0);
  state.flows.resize(links);
  for (size_t link = 0; link < links; ++link) state.links.push_back(zone->create_link(std::to_string(link), 1));
  zone->seal();
  state.engine.seal_platform();
  s4u::Activity::on_completion_cb([&state](const s4u::Activity& activity) { state.on_completion(activity); });
}

SimGridFabric::~SimGridFabric() = default;

void SimGridFabric::reset(std::span<const double> capacities) {
  State& state = *state_;
  state.origin = std::max(std::ceil(s4u::Engine::get_clock() / origin_step) * origin_step, first_origin);
  // A bandwidth that is left from an earlier run would change the order in which the solver meets the links.
  for (const size_t link : std::exchange(state.used_links, {})) state.bandwidths[link] = 0;
  state.resources = capacities.size();
  for (size_t resource = 0; resource < capacities.size(); ++resource)
    state.set_bandwidth(resource, capacities[resource]);
  simgrid::kernel::timer::Timer::set(state.origin, [] {});
  state.engine.run();
}

bool SimGridFabric::is_repeatable() const {
  return state_->origin == first_origin || s4u::Engine::get_clock() < clock_limit;
}

double SimGridFabric::now() const { return state_->last_step; }

void SimGridFabric::start(int32_t flow, std::span<const int32_t> route, double bytes, double rate) {
  State& state = *state_;
  // SimGrid ignores the rate of a transfer between hosts, so a link of the flow's own caps it.
  set_rate(flow, rate);
  state.zone->links.assign(1, state.links[state.resources + flow]->get_impl());
  for (const int32_t resource : route) state.zone->links.push_back(state.links[resource]->get_impl());
  State::Flow& slot = state.flows[flow];
  slot = {flow, s4u::Comm::sendto_async(state.from, state.to,
                                        static_cast<uint64_t>(std::max(bytes - rate * state.lateness, 1.0)))};
  slot.comm->set_data(&slot);
}

void SimGridFabric::set_rate(int32_t flow, double rate) { state_->set_bandwidth(state_->resources + flow, rate); }

double SimGridFabric::stop(int32_t flow) {
  const s4u::CommPtr& comm = state_->stopped.emplace_back(std::move(state_->flows[flow].comm));
  const double bytes = comm->get_remaining();
  comm->set_data(nullptr);
  comm->cancel();
  return bytes;
}

void SimGridFabric::wake_at(double time) {
  State& state = *state_;
  if (!state.alarms.empty() && state.alarms.back() <= time) return;
  // A timer fires before the flows of its instant have ended, so it is set a little late. Flows make up for that.
  state.alarms.push_back(time);
  simgrid::kernel::timer::Timer::set(std::max(state.origin + time, s4u::Engine::get_clock()) + 2 * precision,
                                     [&state] { state.on_alarm(); });
}

void SimGridFabric::run(const Step& step) {
  state_->step = &step;
  state_->take_step();
  state_->engine.run();
  state_->stopped.clear();
}

}  // namespace fusesim::engine
