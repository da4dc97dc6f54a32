#include "fusesim/models/routing/alike_layers.hpp"

#include <cmath>
#include <numeric>

namespace fusesim {
namespace {

constexpr size_t bands_of_layers = 6;

/// A token takes an expert once at most, so no expert gets more than its share of one pick, whatever a file says.
void limit_to_one_pick(std::vector<double>& popularity, int top_k) {
  for (int round = 0; round < top_k; ++round) {
    const double most = std::accumulate(popularity.begin(), popularity.end(), 0.0) / top_k;
    for (double& tokens : popularity) tokens = std::min(tokens, most);
  }
}

/// The share of a layer's tokens that its busiest group of `together` holders gets, over that of an even share.
double imbalance_among(const std::vector<LoggedStep>& steps, int holders, int together) {
  const auto groups = static_cast<size_t>(divide_up(holders, together));
  double busiest = 0;
  double all = 0;
  for (const LoggedStep& step : steps) {
    std::vector<double> rows(groups);
    const int64_t experts_a_group = divide_up(std::ssize(step.popularity), holders) * together;
    for (size_t expert = 0; expert < step.popularity.size(); ++expert)
      rows[expert / experts_a_group] += step.popularity[expert];
    busiest += std::ranges::max(rows);
    all += std::accumulate(rows.begin(), rows.end(), 0.0);
  }
  return busiest / all * real(groups);
}

}  // namespace

// A layer's time is nearly linear in the loads of its busiest rank and its busiest node. So the layers are sorted into
// bands by the first, and those that stand for the bands are chosen to keep the sums of both.
std::vector<size_t> layers_standing_for(std::vector<std::vector<LoggedStep>> layers, int top_k, int holders,
                                        int holders_a_node) {
  std::vector<size_t> timed(layers.size());
  std::iota(timed.begin(), timed.end(), 0);
  if (layers.size() <= most_layers_timed_apart) return timed;
  std::vector<double> of_ranks;
  std::vector<double> of_nodes;
  for (std::vector<LoggedStep>& steps : layers) {
    for (LoggedStep& step : steps) limit_to_one_pick(step.popularity, top_k);
    of_ranks.push_back(imbalance_among(steps, holders, 1));
    of_nodes.push_back(imbalance_among(steps, holders, holders_a_node));
  }
  const auto [least, most] = std::ranges::minmax(of_ranks);
  const double width = std::max(std::log(most / least), 1e-9) / bands_of_layers;
  std::vector<std::vector<size_t>> bands(bands_of_layers);
  for (size_t layer = 0; layer < layers.size(); ++layer)
    bands[std::min(static_cast<size_t>(std::log(of_ranks[layer] / least) / width), bands.size() - 1)].push_back(layer);
  std::erase_if(bands, [](const auto& band) { return band.empty(); });

  // The largest bands have the most choice, so they come last and make up for the others.
  std::ranges::stable_sort(bands, {}, [](const auto& band) { return band.size(); });
  double ranks_missing = 0;
  double nodes_missing = 0;
  for (const std::vector<size_t>& band : bands) {
    for (const size_t layer : band) {
      ranks_missing += of_ranks[layer];
      nodes_missing += of_nodes[layer];
    }
    const double count = real(band.size());
    const size_t chosen = std::ranges::min(band, {}, [&](size_t layer) {
      return std::hypot(ranks_missing - count * of_ranks[layer], nodes_missing - count * of_nodes[layer]);
    });
    ranks_missing -= count * of_ranks[chosen];
    nodes_missing -= count * of_nodes[chosen];
    for (const size_t layer : band) timed[layer] = chosen;
  }
  return timed;
}

}  // namespace fusesim
