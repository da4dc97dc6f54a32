#include "fusesim/sim/replay/graph.hpp"

#include <algorithm>
#include <numeric>

#include "fusesim/base/interrupt.hpp"

namespace fusesim::replay {
namespace {

/// Finds a cycle by walking back from a blocked moment through other blocked moments.
std::vector<int> cycle_behind(int moment, const Graph& graph, const std::vector<int>& awaited) {
  std::vector<int> cause(awaited.size(), none);
  for (const Edge& edge : graph.edges) {
    if (awaited[edge.from] > 0) cause[edge.to] = edge.from;
  }
  for (size_t step = 0; step < cause.size(); ++step) moment = cause[moment];
  std::vector<int> cycle{moment};
  while (cause[cycle.back()] != moment) cycle.push_back(cause[cycle.back()]);
  return cycle;
}

}  // namespace

int Graph::add_moment(int64_t ns) {
  check_interruption();
  recorded_ns.push_back(static_cast<double>(ns));
  return static_cast<int>(recorded_ns.size()) - 1;
}

int Graph::add_piece(const Piece& piece) {
  pieces.push_back(piece);
  return static_cast<int>(pieces.size()) - 1;
}

void Graph::scale(Edge::Cause cause, double factor) {
  for (Edge& edge : edges) {
    if (edge.cause == cause) edge.lag_ns *= factor;
  }
}

Timing time_moments(const Graph& graph) {
  check_interruption();
  const size_t count = graph.recorded_ns.size();
  std::vector<int> awaited(count);
  std::vector<int> first_edge(count, none);
  std::vector<int> next_edge(graph.edges.size());
  for (int index = 0; index < std::ssize(graph.edges); ++index) {
    ++awaited[graph.edges[index].to];
    next_edge[index] = first_edge[graph.edges[index].from];
    first_edge[graph.edges[index].from] = index;
  }
  Timing timing{std::vector<double>(count)};
  for (size_t moment = 0; moment < count; ++moment) {
    if (awaited[moment] == 0) timing.order.push_back(static_cast<int>(moment));
  }
  std::vector<int> latest_first;
  const auto cut = [&] {
    if (latest_first.empty()) {
      latest_first.resize(count);
      std::iota(latest_first.begin(), latest_first.end(), 0);
      std::ranges::stable_sort(latest_first, {}, [&](int moment) { return -graph.recorded_ns[moment]; });
    }
    while (awaited[latest_first.back()] <= 0) latest_first.pop_back();
    if (timing.cycle.empty()) timing.cycle = cycle_behind(latest_first.back(), graph, awaited);
    awaited[latest_first.back()] = 0;
    timing.order.push_back(latest_first.back());
  };
  for (size_t done = 0; done < count; ++done) {
    if (done == timing.order.size()) cut();
    for (int index = first_edge[timing.order[done]]; index != none; index = next_edge[index]) {
      const Edge& edge = graph.edges[index];
      if (awaited[edge.to] == 0) continue;
      const double length = edge.lag_ns + (edge.piece == none ? 0 : graph.pieces[edge.piece].ns);
      timing.ns[edge.to] = std::max(timing.ns[edge.to], timing.ns[edge.from] + length);
      if (--awaited[edge.to] == 0) timing.order.push_back(edge.to);
    }
  }
  return timing;
}

}  // namespace fusesim::replay
