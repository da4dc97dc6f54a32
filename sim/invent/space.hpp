#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/invent/design.hpp"

namespace fusesim::invent {

/// One member of a design, as the search changes it and the report names it.
struct Decision {
  std::string name;
  /// The design with each value of this member that is worth trying next.
  std::function<std::vector<Design>(const Design&)> alternatives;
  /// The design with the value that `serial` has.
  std::function<Design(Design)> undone;
  std::function<std::string(const Design&)> value;
};

/// The designs that make sense for one query.
class Space {
 public:
  /// The query's op must be one GEMM and one collective. `tiles` are those to try besides the device's best.
  Space(Query query, std::vector<std::string> tiles);

  const Query& query() const { return query_; }
  Collective collective() const { return collective_; }
  bool gathers() const { return collective_ == Collective::all_gather; }
  /// Whether the copy engines write to all of a node at once. Elsewhere each peer's copy pays its own start-up.
  bool engines_multicast() const;
  /// The ranks that exchange data directly: a node, or with one level all ranks.
  int width(const Design& design) const;

  const std::vector<Decision>& decisions() const { return decisions_; }
  /// The decisions in which a design differs from `serial`. The fewer there are, the simpler it is.
  int decisions_in(const Design& design) const;

  /// The nearest design whose decisions fit each other. Those that have no effect get their defaults.
  Design settled(Design design) const;
  /// The design with other chunks: two of the decisions about them changed at once, or a plain geometric series.
  std::vector<Design> recut(const Design& design) const;
  /// A design of every structure, with few chunks and with many.
  std::vector<Design> seeds(const std::string& tile) const;

 private:
  void settle_route(Design& design) const;
  void settle_carrier(Design& design) const;
  void settle_order(Design& design) const;
  std::vector<Design> structures() const;
  /// The links that a rank can use at once.
  int links() const;

  Query query_;
  Collective collective_;
  std::vector<int> sms_;
  std::vector<Decision> decisions_;
};

}  // namespace fusesim::invent
