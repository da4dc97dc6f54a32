#pragma once

#include "fusesim/models/graph/graph.hpp"
#include "fusesim/models/schedule/builder.hpp"

namespace fusesim::graphs {

/// The host of an eager step. It runs ahead of the device within a layer, or until it needs a number from it, so each
/// such stretch takes as long as the slower of the two. A serving engine also takes some time before each step.
class StepHost {
 public:
  StepHost(Builder& b, const Graph& graph, bool is_eager) : b_(b), is_timed_(is_eager && graph.pipeline.trains) {
    const Serving& serving = graph.serving;
    if (!serving.engine) return;
    const EngineHost& host = engine_host(b.system(), *serving.engine);
    is_timed_ = !serving.is_captured;
    an_operator_ = host.per_operator;
    a_launch_ = {};
    before_the_step_ = host.step;
  }

  void begin_stretch() {
    if (const Seconds time = std::exchange(before_the_step_, {}); time > Seconds{})
      b_.then(Stream::main, "scheduling", Opaque{time, Opaque::Role::launching});
    if (!is_timed_) return;
    begun_ = b_.record(Stream::main);
    launches_ = -b_.launches();
    operators_ = 0;
  }

  void add_operators(int64_t count) { operators_ += count; }
  /// For launches that the program does not hold one by one.
  void add_launches(int64_t count) { launches_ += count; }

  void end_stretch() {
    const Seconds time = real(operators_) * an_operator_ + real(launches_ + b_.launches()) * a_launch_;
    if (!is_timed_ || time <= Seconds{}) return;
    Flag ended{};
    b_.on_queue(host_queue, [&] {
      b_.then(Stream::main, "wait for event", Wait{.flag = begun_, .pacing = true});
      b_.then(Stream::main, "launches", Opaque{time, Opaque::Role::launching});
      ended = b_.record(Stream::main);
    });
    b_.then(Stream::main, "wait for the host", Wait{.flag = ended, .pacing = true});
  }

 private:
  Builder& b_;
  bool is_timed_;
  Seconds an_operator_ = b_.system().host_operator;
  Seconds a_launch_ = b_.system().host_launch;
  Seconds before_the_step_{};
  Flag begun_{};
  int64_t operators_ = 0;
  int64_t launches_ = 0;  ///< Less those that the builder had when the stretch began.
};

}  // namespace fusesim::graphs
