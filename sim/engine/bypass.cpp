#include "fusesim/sim/engine/bypass.hpp"

#include <algorithm>
#include <utility>

#include "fusesim/base/interrupt.hpp"

namespace fusesim::engine {

void Bypass::reset(std::span<const double> capacities) {
  // Rates that are meant to fill a resource may exceed it by their rounding.
  constexpr double rounding = 1e-12;
  if (solver_ != nullptr) solver_->reset(capacities);
  resources_.reserve(capacities.size());
  for (const double capacity : capacities) resources_.push_back({capacity * (1 + rounding)});
}

void Bypass::note_change(int32_t flow) {
  if (!std::exchange(flows_[flow].has_changed, true)) changed_.push_back(flow);
}

void Bypass::start(int32_t flow, std::span<const int32_t> route, double bytes, double rate) {
  if (flow >= std::ssize(flows_)) flows_.resize(flow + 1);
  flows_[flow] = {route, rate, rate, bytes, now_, never, Stage::free};
  note_change(flow);
  for (const int32_t number : route) {
    Resource& resource = resources_[number];
    resource.load += rate;
    ++resource.passes;
    if (resource.flows.empty() || resource.flows.back() != flow) resource.flows.push_back(flow);
  }
}

void Bypass::set_rate(int32_t flow, double rate) {
  Flow& state = flows_[flow];
  if (rate == state.rate) return;
  for (const int32_t resource : state.route) resources_[resource].load += rate - state.rate;
  state.bytes -= state.rate * (now_ - std::exchange(state.since, now_));
  state.rate = rate;
  note_change(flow);
  if (state.stage == Stage::solved) solver_->set_rate(flow, rate);
}

void Bypass::leave(int32_t flow) {
  Flow& state = flows_[flow];
  state.stage = Stage::ended;
  for (const int32_t number : state.route) {
    Resource& resource = resources_[number];
    resource.load -= state.rate;
    if (--resource.passes > 0) continue;
    resource.load = 0;
    resource.flows.clear();
  }
  ended_.push_back(flow);
}

void Bypass::take_flows_of(int32_t overloaded) {
  Resource& resource = resources_[overloaded];
  const bool is_known = std::exchange(resource.was_overloaded, true);
  for (const int32_t flow : resource.flows) {
    Flow& state = flows_[flow];
    const bool restarts = state.stage == Stage::solved && !is_known;
    if ((state.stage != Stage::free && !restarts) || std::ranges::find(state.route, overloaded) == state.route.end())
      continue;
    state.bytes = restarts ? solver_->stop(flow) : state.bytes - state.rate * (now_ - state.since);
    state.stage = Stage::handing_over;
    solved_flows_ += restarts ? 0 : 1;
    handing_over_.push_back(flow);
  }
  resource.flows.clear();
}

void Bypass::hand_over(int32_t flow) {
  Flow& state = flows_[flow];
  known_route_.clear();
  std::ranges::copy_if(state.route, std::back_inserter(known_route_),
                       [&](int32_t resource) { return resources_[resource].was_overloaded; });
  state.stage = Stage::solved;
  solver_->start(flow, known_route_, state.bytes, state.first_rate);
  solver_->set_rate(flow, state.rate);
}

void Bypass::settle() {
  for (const int32_t flow : changed_) {
    for (const int32_t resource : flows_[flow].route) {
      if (resources_[resource].load <= resources_[resource].room) continue;
      lacked_solver_ = solver_ == nullptr;
      if (lacked_solver_) return;
      take_flows_of(resource);
    }
  }
  for (const int32_t flow : handing_over_) hand_over(flow);
  handing_over_.clear();
  for (const int32_t flow : changed_) {
    Flow& state = flows_[flow];
    state.has_changed = false;
    if (state.stage == Stage::free) ends_.emplace(state.end = now_ + std::max(state.bytes, 0.0) / state.rate, flow);
  }
  changed_.clear();
}

double Bypass::next_end() {
  for (; !ends_.empty(); ends_.pop()) {
    const auto [time, flow] = ends_.top();
    if (flows_[flow].stage == Stage::free && flows_[flow].end == time) return time;
  }
  return never;
}

void Bypass::advance(const Step& step) {
  for (;;) {
    check_interruption();
    while (next_end() <= now_ + 2 * precision) leave(ends_.top().second);
    std::ranges::sort(ended_);
    alarm_ = never;
    step(ended_);
    ended_.clear();
    settle();
    const double next = std::min(alarm_, next_end());
    if (lacked_solver_ || next == never) return;
    if (solved_flows_ > 0) return solver_->wake_at(next - skipped_);
    now_ = next;
    if (solver_ != nullptr) skipped_ = now_ - solver_->now();
  }
}

void Bypass::run(const Step& step) {
  if (solver_ == nullptr) return advance(step);
  solver_->run([&](std::span<const int32_t> ended_flows) {
    now_ = solver_->now() + skipped_;
    for (const int32_t flow : ended_flows) leave(flow);
    solved_flows_ -= static_cast<int32_t>(ended_flows.size());
    advance(step);
  });
}

}  // namespace fusesim::engine
