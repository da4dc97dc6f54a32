#include "fusesim/models/routing/expert_choices.hpp"

#include <cmath>
#include <numeric>
#include <span>

#include "fusesim/base/parallel.hpp"
#include "fusesim/base/random.hpp"
#include "fusesim/models/hardware/system.hpp"

namespace fusesim {
namespace {

using Choices = std::vector<int16_t>;

/// Drawing more picks would change a rank's load by well under a percent.
constexpr int64_t most_drawn_picks = 65'536;

/// Deals picks from shuffled decks of all experts, so that every expert gets equally many rows. Ranks differ by a
/// shift.
std::vector<Choices> deal(const RoutingRequest& request) {
  const int64_t holders = (request.ranks - request.shared_ranks) / request.tp;
  const int64_t decks =
      request.top_k * std::max<int64_t>(request.ranks == 1 ? 1 : most_drawn_picks / request.top_k / request.experts, 1);
  const auto picks = static_cast<size_t>(std::min(request.tokens * request.top_k, decks * request.experts));
  Random random(request.seed);
  Choices deck(request.experts);
  std::iota(deck.begin(), deck.end(), 0);
  Choices dealt;
  while (dealt.size() < picks) {
    random.shuffle(deck);
    const std::span held = std::span(dealt).last(dealt.size() % request.top_k);
    std::ranges::stable_partition(deck, [&](int16_t expert) { return std::ranges::count(held, expert) == 0; });
    dealt.insert(dealt.end(), deck.begin(), deck.end());
  }
  dealt.resize(picks);
  std::vector<Choices> all(request.ranks, dealt);
  for (int rank = 0; rank < request.ranks; ++rank) {
    const int64_t shift = rank * divide_up(request.experts, holders) % request.experts;
    for (int16_t& expert : all[rank])
      expert = static_cast<int16_t>(expert + shift - (expert + shift < request.experts ? 0 : request.experts));
  }
  return all;
}

/// Draws a token's experts without repeats.
class Drawer {
 public:
  explicit Drawer(const RoutingRequest& request)
      : top_k_(request.top_k),
        limit_(request.group_limit.value_or(RoutingRequest::GroupLimit{1, 1})),
        taken_(request.experts),
        group_picks_(limit_.all) {
    // A token cannot take an expert twice, which favours the unpopular ones. These weights undo that.
    constexpr double surest = 0.9999;
    constexpr double least_weight = 1e-12;
    const double total = std::accumulate(request.popularity.begin(), request.popularity.end(), 0.0);
    for (int expert = 0; expert < request.experts; ++expert) {
      weights_.push_back(
          total == 0 ? 1
                     : std::max(-std::expm1(std::log1p(-std::min(top_k_ * request.popularity[expert] / total, surest)) /
                                            top_k_),
                                least_weight));
      group_of_.push_back(expert / (request.experts / limit_.all));
    }
    std::partial_sum(weights_.begin(), weights_.end(), std::back_inserter(ends_));
    for (size_t cell = 0; cell < cells; ++cell)
      guide_.push_back(static_cast<int16_t>(
          std::ranges::upper_bound(ends_, ends_.back() * static_cast<double>(cell) / cells) - ends_.begin()));
  }

  void draw(Random& random, std::span<int16_t> picks) {
    groups_ = 0;
    for (int16_t& pick : picks) {
      pick = next(random);
      taken_[pick] = 1;
      if (group_picks_[group_of_[pick]]++ == 0) ++groups_;
    }
    for (const int16_t pick : picks) taken_[pick] = group_picks_[group_of_[pick]] = 0;
  }

 private:
  static constexpr size_t cells = 8192;

  bool is_open(size_t expert) const {
    return taken_[expert] == 0 && (groups_ < limit_.some || group_picks_[group_of_[expert]] > 0);
  }

  int16_t next(Random& random) const {
    constexpr int most_tries = 32;
    for (int tries = 0; tries < most_tries; ++tries) {
      const double share = random.share();
      int16_t expert = guide_[static_cast<int>(share * cells)];
      while (expert + 1 < std::ssize(ends_) && ends_[expert] <= share * ends_.back()) ++expert;
      if (is_open(expert)) return expert;
    }
    // Nearly all of the weight is taken.
    double open = 0;
    for (size_t expert = 0; expert < weights_.size(); ++expert) open += is_open(expert) ? weights_[expert] : 0;
    double rest = random.share() * open;
    size_t last = 0;
    for (size_t expert = 0; expert < weights_.size() && rest >= 0; ++expert) {
      if (is_open(expert)) rest -= weights_[last = expert];
    }
    return static_cast<int16_t>(last);
  }

  int top_k_;
  RoutingRequest::GroupLimit limit_;
  std::vector<double> weights_;
  std::vector<double> ends_;
  std::vector<int16_t> guide_;  ///< The first expert in each of equal cells of the weights' sum.
  std::vector<int> group_of_;
  std::vector<int> taken_;
  std::vector<int> group_picks_;
  int groups_ = 0;
};

std::vector<Choices> draw(const RoutingRequest& request) {
  const int64_t tokens = std::min(request.tokens, divide_up(most_drawn_picks, request.top_k));
  std::vector<Choices> all(request.ranks, Choices(tokens * request.top_k));
  const Drawer prepared(request);
  for_each_on_cores(all.size(), nullptr, [&](size_t rank) {
    Drawer drawer = prepared;
    Random random(request.seed * most_ranks + rank);
    for (int64_t token = 0; token < tokens; ++token)
      drawer.draw(random, std::span(all[rank]).subspan(token * request.top_k, request.top_k));
  });
  return all;
}

/// One draw stands for all layers and steps, so this takes the one whose busiest holder has the median load.
std::vector<Choices> draw_median(const RoutingRequest& request) {
  constexpr int64_t most_draws = 31;
  constexpr int64_t picks_without_noise = 16'384;
  const int64_t picks = (request.tokens - request.idle_tokens) * request.top_k;
  std::vector<std::pair<double, Choices>> draws;
  Drawer drawer(request);
  Random random(request.seed * most_ranks);
  for (int64_t left = std::clamp<int64_t>(picks_without_noise / picks, 1, most_draws); left > 0; --left) {
    Choices choices(std::min(request.tokens, divide_up(most_drawn_picks, request.top_k)) * request.top_k);
    std::vector<int32_t> rows(request.experts);
    for (size_t at = 0; at < choices.size(); at += request.top_k)
      drawer.draw(random, std::span(choices).subspan(at, request.top_k));
    for (const int16_t expert : std::span(choices).first(std::min<size_t>(picks, choices.size()))) ++rows[expert];
    draws.emplace_back(std::ranges::max(loads_of_holders(rows, request.holders)), std::move(choices));
  }
  std::ranges::sort(draws);
  return {draws[draws.size() / 2].second};
}

/// Each rank has the first one's picks, moved on to its own slots. A group moves as a whole, and within it the picks
/// move round, so that a token keeps to few groups.
std::vector<Choices> draw_alike(RoutingRequest request) {
  const int ranks = std::exchange(request.ranks, 1);
  const auto slots = static_cast<int>(divide_up(request.experts, ranks));
  request.experts = slots * ranks;
  const int limit = request.group_limit ? request.group_limit->all : 1;
  if (request.experts % limit != 0) request.group_limit.reset();
  const int groups = ranks % limit == 0 ? limit : 1;
  const int group_size = request.experts / groups;
  std::vector<Choices> all(ranks, draw(request).front());
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [group, within] = std::div(rank * slots, group_size);
    for (int16_t& place : all[rank])
      place = static_cast<int16_t>((place / group_size + group) % groups * group_size + (place + within) % group_size);
  }
  return all;
}

/// Each expert's rows go to tokens in turn, so a token has an expert twice only if that has more rows than there are
/// tokens.
Choices fill(std::span<const int64_t> counts, int top_k) {
  const int64_t tokens = divide_up(std::accumulate(counts.begin(), counts.end(), int64_t{0}), top_k);
  // Chunks of the tokens should be alike.
  std::vector<int64_t> order(tokens);
  std::iota(order.begin(), order.end(), 0);
  Random(0).shuffle(order);
  Choices choices(tokens * top_k, -1);
  int64_t next = 0;
  for (size_t expert = 0; expert < counts.size(); ++expert) {
    for (int64_t row = 0; row < counts[expert]; ++row, ++next)
      choices[order[next % tokens] * top_k + next / tokens] = static_cast<int16_t>(expert);
  }
  return choices;
}

std::vector<Choices> choices_of_all_tokens(const RoutingRequest& request) {
  if (request.kind == RoutingRequest::Kind::balanced) return deal(request);
  if (request.is_drawn_alike()) return draw_alike(request);
  if (request.kind == RoutingRequest::Kind::typical && request.ranks == 1) return draw_median(request);
  if (request.kind == RoutingRequest::Kind::random || request.kind == RoutingRequest::Kind::typical)
    return draw(request);
  std::vector<Choices> all(request.ranks);
  for (int rank = 0; rank < request.ranks; ++rank) {
    all[rank] = request.kind == RoutingRequest::Kind::counts
                    ? fill(request.counts[rank], request.top_k)
                    : Choices(request.choices[rank].begin(), request.choices[rank].end());
  }
  return all;
}

}  // namespace

std::vector<double> loads_of_holders(std::span<const int32_t> rows, int holders) {
  constexpr double rows_a_tile = 128;
  std::vector<double> loads(holders);
  for (size_t expert = 0; expert < rows.size(); ++expert)
    loads[expert * holders / rows.size()] += (rows[expert] > 0 ? 1 : 0) + rows[expert] / rows_a_tile;
  return loads;
}

std::vector<Choices> choose_experts(const RoutingRequest& request) {
  std::vector<Choices> all = choices_of_all_tokens(request);
  const auto real_picks = static_cast<size_t>((request.tokens - request.idle_tokens) * request.top_k);
  for (Choices& own : all) {
    if (request.idle_tokens > 0 && own.size() > real_picks) std::ranges::fill(std::span(own).subspan(real_picks), -1);
  }
  return all;
}

std::vector<double> zipf_popularity(int experts, double exponent, uint64_t seed) {
  std::vector<double> popularity(experts);
  for (int place = 0; place < experts; ++place) popularity[place] = std::pow(place + 1, -exponent);
  Random(~seed).shuffle(popularity);
  return popularity;
}

}  // namespace fusesim
