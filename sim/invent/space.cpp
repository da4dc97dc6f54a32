#include "fusesim/sim/invent/space.hpp"

#include <fmt/core.h>

#include "fusesim/models/own/steps.hpp"

namespace fusesim::invent {
namespace {

/// The first decisions are those about the chunks.
constexpr size_t decisions_of_the_cut = 4;

std::string word_for(Route route) {
  return std::array{"collective", "push", "pull", "multicast", "atomic add"}.at(static_cast<size_t>(route));
}
std::string word_for(Carrier carrier) {
  return std::array{"library", "copy engine", "SMs", "the GEMM's warps"}.at(static_cast<size_t>(carrier));
}
std::string word_for(Order order) {
  return std::array{"by chunk", "by node", "by peer"}.at(static_cast<size_t>(order));
}
std::string word_for(Algorithm algorithm) { return name_of(algorithm); }
std::string word_for(bool truth) { return truth ? "yes" : "no"; }
std::string word_for(int count) { return std::to_string(count); }
std::string word_for(double number) { return fmt::format("{}", number); }
std::string word_for(const std::string& tile) { return tile.empty() ? "usual" : tile; }

/// A number moves at most two places along its `values` at a time. Any other member may take any of them.
template <typename Value>
Decision decision(std::string name, Value Design::*member, const std::vector<Value>& values) {
  const auto alternatives = [member, values](const Design& design) {
    constexpr bool is_number = std::is_same_v<Value, int> || std::is_same_v<Value, double>;
    const auto place = std::find(values.begin(), values.end(), design.*member) - values.begin();
    std::vector<Design> designs;
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const bool is_far = is_number && place < std::ssize(values) && std::abs(index - place) > 2;
      if (index != place && !is_far) designs.emplace_back(design).*member = values[index];
    }
    return designs;
  };
  const auto undone = [member](Design design) {
    design.*member = Design{}.*member;
    return design;
  };
  return {std::move(name), alternatives, undone, [member](const Design& design) { return word_for(design.*member); }};
}

/// The counts that `tune` tries, so that no design wins by a count that the shipped schedules were denied.
std::vector<int> sms_to_try(const Device& device) {
  std::vector<int> counts{0};
  for (const int count : {4, 8, 12, 16, 24, 32, 48}) {
    if (device.sms > 8 && count <= device.moving_cores() && device.sms_held_by(count) < device.sms)
      counts.push_back(count);
  }
  if (counts.size() == 1) counts.push_back(1);
  return counts;
}

std::vector<Algorithm> algorithms_to_try(const Query& query) {
  const CollectiveCall call = query.op->parts(query).collective.value();
  std::vector<Algorithm> algorithms;
  for (size_t index = 0; index < algorithm_names().size(); ++index) {
    const auto algorithm = static_cast<Algorithm>(index);
    const bool suits = algorithm != Algorithm::aiter || query.system->device.is_amd();
    if (suits && !obstacle(*query.system, call, algorithm)) algorithms.push_back(algorithm);
  }
  return algorithms;
}

template <typename Value>
std::vector<Design> with_each(const std::vector<Design>& designs, Value Design::*member,
                              std::initializer_list<Value> values) {
  std::vector<Design> all;
  for (const Design& design : designs) {
    for (const Value& value : values) all.emplace_back(design).*member = value;
  }
  return all;
}

}  // namespace

Space::Space(Query query, std::vector<std::string> tiles)
    : query_(std::move(query)),
      collective_(query_.op->parts(query_).collective.value().collective),
      sms_(sms_to_try(query_.system->device)) {
  tiles.insert(tiles.begin(), "");
  const std::vector ramps{0, 1, 2, 3, 4, 6, 8, 12, 16};
  std::vector copy_streams{1, 2, 4};
  if (links() > 2 && links() != 4) copy_streams.insert(std::ranges::upper_bound(copy_streams, links()), links());
  decisions_ = {
      decision("chunks", &Design::chunks, {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64}),
      decision("shrinking chunks", &Design::ramp_down, ramps),
      decision("growing chunks", &Design::ramp_up, ramps),
      decision("chunk ratio", &Design::ratio, {1.125, 1.25, 1.5, 2., 2.5, 3., 4.}),
      decision("tile", &Design::tile, tiles),
      decision("SMs", &Design::sms, sms_),
      decision("algorithm", &Design::algorithm, algorithms_to_try(query_)),
      decision("own rows apart", &Design::own_rows_apart, {false, true}),
      decision("GEMM streams", &Design::gemm_streams, {1, 2}),
      decision("copy streams", &Design::copy_streams, copy_streams),
      decision("cut by columns", &Design::by_columns, {false, true}),
      decision("order", &Design::order, {Order::by_chunk, Order::by_node, Order::by_peer}),
      decision("mover", &Design::carrier, {Carrier::library, Carrier::copy_engine, Carrier::sms, Carrier::warps}),
      decision("route", &Design::route, {Route::collective, Route::push, Route::pull, Route::multicast, Route::add}),
      decision("two levels", &Design::two_levels, {false, true}),
      decision("persistent kernel", &Design::persistent, {false, true})};
}

int Space::decisions_in(const Design& design) const {
  return static_cast<int>(
      std::ranges::count_if(decisions_, [&](const Decision& each) { return each.undone(design) != design; }));
}

int Space::links() const { return std::min(all_to_all_lanes(*query_.system, query_.placement), own::most_streams - 1); }

bool Space::engines_multicast() const { return links() > 1 && query_.system->device.copy_engines > 1; }

int Space::width(const Design& design) const {
  return design.two_levels ? query_.placement.ranks_on(0) : query_.placement.ranks;
}

void Space::settle_route(Design& design) const {
  if (design.route == (gathers() ? Route::add : Route::multicast)) design.route = Route::push;
  if (design.route == Route::collective) {
    if (design.carrier == Carrier::copy_engine || !design.persistent) design.carrier = Carrier::library;
    design.copy_streams = 1;
    return;
  }
  design.algorithm = Algorithm::library;
  if (design.carrier == Carrier::library) design.carrier = Carrier::copy_engine;
  const bool engines_can = design.route != Route::add && (design.route != Route::multicast || engines_multicast());
  if (design.carrier == Carrier::copy_engine && !engines_can) design.carrier = Carrier::warps;
  if (design.carrier == Carrier::warps && !design.persistent) design.carrier = Carrier::sms;
  if (design.route == Route::multicast) design.copy_streams = 1;
}

void Space::settle_carrier(Design& design) const {
  // A copy engine does not reach another node, and the library finds its own way there.
  const Placement placement = query_.placement;
  if (design.carrier == Carrier::copy_engine) design.two_levels = true;
  if (placement.nodes() == 1 || !placement.is_even() || design.carrier == Carrier::library ||
      (placement.ranks_on(0) == 1 && design.route == Route::collective))
    design.two_levels = false;
  if (design.two_levels) design.algorithm = Algorithm::library;
  design.copy_streams = std::clamp(width(design) - 1, 1, design.copy_streams);

  // A persistent kernel must leave SMs to what is launched beside it, which may be the sums of an all-reduce.
  const bool sums_beside = design.persistent && collective_ == Collective::all_reduce;
  const bool needs_sms = design.carrier == Carrier::sms || (design.carrier == Carrier::library && design.persistent);
  if (needs_sms && design.sms == 0) design.sms = sms_[std::min<size_t>(2, sms_.size() - 1)];
  if (design.carrier == Carrier::warps || (design.carrier == Carrier::copy_engine && !sums_beside)) design.sms = 0;
}

void Space::settle_order(Design& design) const {
  const bool is_to_all = design.route == Route::collective || design.route == Route::multicast;
  if (is_to_all && design.order == Order::by_peer) design.order = Order::by_node;
  if (collective_ == Collective::all_reduce || (design.order == Order::by_node && !design.two_levels))
    design.order = Order::by_chunk;
  if (design.order == Order::by_peer) design.own_rows_apart = true;
  if (collective_ == Collective::all_reduce || (is_to_all && !gathers())) design.own_rows_apart = false;

  const bool is_cut = design.chunks + design.ramp_up + design.ramp_down > 1;
  if (gathers() || !is_cut) design.by_columns = false;
  if (design.ramp_up + design.ramp_down == 0) design.ratio = Design{}.ratio;
  if (design.persistent || (!is_cut && !design.own_rows_apart && design.order == Order::by_chunk))
    design.gemm_streams = 1;
  if (!design.persistent) design.tile.clear();
}

Design Space::settled(Design design) const {
  settle_route(design);
  settle_carrier(design);
  settle_order(design);
  return design;
}

std::vector<Design> Space::recut(const Design& design) const {
  std::vector<Design> designs;
  for (size_t first = 0; first < decisions_of_the_cut; ++first) {
    for (const Design& changed : decisions_[first].alternatives(design)) {
      for (size_t second = first + 1; second < decisions_of_the_cut; ++second)
        std::ranges::move(decisions_[second].alternatives(changed), std::back_inserter(designs));
    }
  }
  Design series = design;
  series.chunks = 1;
  series.ramp_up = series.ramp_down = 0;
  for (int Design::*ramp : {&Design::ramp_down, &Design::ramp_up}) {
    std::ranges::move(with_each(with_each({series}, ramp, {1, 2, 3, 4, 6}), &Design::ratio, {1.5, 2., 3.}),
                      std::back_inserter(designs));
  }
  return designs;
}

std::vector<Design> Space::structures() const {
  std::vector<Design> all{
      {.two_levels = true, .copy_streams = links(), .gemm_streams = links() > 1 ? 1 : 2, .own_rows_apart = true}};
  all = with_each(all, &Design::persistent, {true, false});
  all = with_each(all, &Design::route, {Route::collective, Route::multicast, Route::add, Route::push, Route::pull});
  all = with_each(all, &Design::carrier, {Carrier::warps, Carrier::copy_engine, Carrier::library});
  all = with_each(all, &Design::algorithm, {Algorithm::library, Algorithm::multimem, Algorithm::two_shot});
  all = with_each(all, &Design::order, {Order::by_peer, Order::by_node, Order::by_chunk});
  return with_each(all, &Design::by_columns, {false, true});
}

std::vector<Design> Space::seeds(const std::string& tile) const {
  std::vector<Design> seeds;
  for (const bool is_fine : {true, false}) {
    for (Design design : structures()) {
      // A kernel's own choice of algorithm is a good start, whereas the library's is made for one large call.
      if (design.algorithm != Algorithm::library && design.carrier != Carrier::library) continue;
      const bool is_by_peer = settled(design).order == Order::by_peer;
      design.chunks = !is_fine || is_by_peer ? 1 : design.persistent ? 8 : 4;
      design.tile = tile;
      design = settled(design);
      if (std::ranges::count(seeds, design) == 0) seeds.push_back(design);
    }
  }
  return seeds;
}

}  // namespace fusesim::invent
