#include "fusesim/models/ops/moe/exchange_time.hpp"

#include "fusesim/models/hardware/network.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"

namespace fusesim {
namespace {

/// A closed form of a dispatch or combine, near its simulation: the hops run side by side, each as long as
/// its busiest link or its busiest rank's SMs take.
class ExchangeTime {
 public:
  ExchangeTime(const Query& query, bool goes_back) : placement_(query.placement) {
    const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/false);
    const Batch& batch = Batch::of(*query.routing, placement_, carrier.direct);
    row_bytes_ = static_cast<double>(query.sizes.at("hidden")) * size_of(goes_back ? query.out_dtype : query.dtype);
    mover_ = goes_back ? carrier.back : carrier.outward;
    hops_ = static_cast<int>(batch.hops().size());
    sms_ = sms_of_a_hop(carrier, batch);
    meets_first_ = carrier.exchanges_counts && !goes_back;
    for (const Hop& hop : batch.hops()) {
      for (int rank = 0; rank < placement_.ranks; ++rank) add_rank(hop, rank, goes_back);
    }
  }

  Seconds operator()(const System& system) const {
    const MoverModel& model = system.mover(mover_);
    const bool crosses = placement_.nodes() > 1;
    const Seconds latency = crosses ? system.network.latency : link_latency(system, placement_);
    const double flowing = std::max(
        {time_on_links(system) * wire_overhead(system, mover_, 1),
         network_bytes_ * crossing_overhead(system, placement_, mover_, Striping::none, 1) / system.network.rate(),
         sm_time(system, mover_, sms_, sent_bytes_, sent_bytes_ / row_bytes_).count()});
    return model.startup + hops_ * model.step + (crosses ? model.network_step : Seconds{}) +
           (meets_first_ ? 2 : 1) * latency + Seconds(flowing);
  }

 private:
  double time_on_links(const System& system) const {
    if (system.link.topology == Topology::mesh) return pair_bytes_ / mesh_link_rate(system, placement_);
    if (has_packages(system, placement_))
      return std::max(pair_bytes_ / package_rate(system), bytes_past_package_ / system.link.rate());
    return link_bytes_ / port_rate(system, placement_, placement_.ranks_on(0));
  }

  void add_rank(const Hop& hop, int rank, bool goes_back) {
    for (const bool as_sender : {false, true}) {
      std::array<double, 2> bytes{};  // Inside the node, and beyond it.
      double in_package = 0;
      for (int peer = 0; peer < placement_.ranks; ++peer) {
        if (peer == rank) continue;
        const double own =
            row_bytes_ * real((as_sender ? hop.at_sender(rank, peer) : hop.at_sender(peer, rank)).size());
        const bool is_inside = placement_.node_of(peer) == placement_.node_of(rank);
        bytes.at(is_inside ? 0 : 1) += own;
        if (is_inside) pair_bytes_ = std::max(pair_bytes_, own);
        if (peer / 2 == rank / 2) in_package = own;
      }
      bytes_past_package_ = std::max(bytes_past_package_, bytes[0] - in_package);
      link_bytes_ = std::max(link_bytes_, bytes[0]);
      network_bytes_ = std::max(network_bytes_, bytes[1]);
      if (as_sender != goes_back) sent_bytes_ = std::max(sent_bytes_, bytes[0] + bytes[1]);
    }
  }

  Placement placement_;
  Mover mover_ = Mover::dispatch;
  int hops_ = 1;
  int sms_ = 0;
  bool meets_first_ = false;
  double row_bytes_ = 0;
  double link_bytes_ = 0;
  double pair_bytes_ = 0;
  double bytes_past_package_ = 0;
  double network_bytes_ = 0;
  double sent_bytes_ = 0;
};

}  // namespace

ClosedForm exchange_time(const Query& query, bool goes_back) { return ExchangeTime(query, goes_back); }

}  // namespace fusesim
