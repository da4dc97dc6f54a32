#pragma once

#include <limits>
#include <queue>
#include <vector>

#include "fusesim/sim/engine/fabric.hpp"

namespace fusesim::engine {

/// Keeps from the solver what it has nothing to decide about. While each of a flow's resources has room for all of its
/// flows at their own rates, max-min fairness gives the flow its own rate, and its end is a division. Once one has not,
/// the flow goes to the solver with the bytes that it has left. The solver learns only of resources that have been
/// overloaded, since the others would tie all flows into one large problem. So the times are the solver's.
class Bypass final : public Fabric {
 public:
  /// With no `solver`, the run stops at the first flow that needs one.
  explicit Bypass(Solver* solver) : solver_(solver) {}

  bool lacked_solver() const { return lacked_solver_; }

  void reset(std::span<const double> capacities) override;
  double now() const override { return now_; }
  /// `route` must outlive the flow.
  void start(int32_t flow, std::span<const int32_t> route, double bytes, double rate) override;
  void set_rate(int32_t flow, double rate) override;
  void wake_at(double time) override { alarm_ = time; }
  void run(const Step& step) override;

 private:
  static constexpr double never = std::numeric_limits<double>::infinity();

  enum class Stage : uint8_t { ended, free, handing_over, solved };

  struct Flow {
    std::span<const int32_t> route;
    double first_rate = 0;
    double rate = 0;
    double bytes = 0;  ///< What a free flow had left at `since`.
    double since = 0;
    double end = never;
    Stage stage = Stage::ended;
    bool has_changed = false;
  };

  struct Resource {
    double room = 0;
    double load = 0;  ///< The sum of its flows' own rates.
    int32_t passes = 0;
    bool was_overloaded = false;
    std::vector<int32_t> flows;  ///< Its flows that the solver does not know to pass it, and some others.
  };

  using End = std::pair<double, int32_t>;

  /// Takes steps until there are none, or the solver must go on.
  void advance(const Step& step);
  void note_change(int32_t flow);
  void leave(int32_t flow);
  /// Hands the flows of overloaded resources to the solver, and times the other flows that have changed.
  void settle();
  void take_flows_of(int32_t overloaded);
  void hand_over(int32_t flow);
  double next_end();

  Solver* solver_;
  bool lacked_solver_ = false;
  double now_ = 0;
  double skipped_ = 0;  ///< The time that passed while the solver had no flow, and which its clock lacks.
  double alarm_ = never;
  int32_t solved_flows_ = 0;
  std::vector<Flow> flows_;
  std::vector<Resource> resources_;
  std::vector<int32_t> changed_;
  std::vector<int32_t> handing_over_;
  std::vector<int32_t> known_route_;
  std::vector<int32_t> ended_;
  std::priority_queue<End, std::vector<End>, std::greater<>> ends_;  ///< Some are out of date.
};

}  // namespace fusesim::engine
