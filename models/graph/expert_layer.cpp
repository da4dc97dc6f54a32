#include "fusesim/models/graph/expert_layer.hpp"

namespace fusesim::graphs {

Query ExpertLayer::query(const Query& whole) const {
  const RoutingRequest& request = routing->request();
  Query layer{.op = &find_op("moe"),
              .system = whole.system,
              .placement = placement_of({0, request.ranks}, whole.placement),
              .sizes = {{"tokens", request.tokens},
                        {"hidden", hidden},
                        {"experts", request.experts},
                        {"top-k", request.top_k},
                        {"ffn", width}},
              .dtype = math,
              .out_dtype = dtype,
              .eager = whole.eager,
              .folds = whole.folds,
              .routing = routing,
              .own = whole.own};
  expert_options(layer) = options;
  return layer;
}

std::vector<int> ExpertLayer::experts_of(int64_t token) const {
  const RoutingRequest& request = routing->request();
  const auto rank = static_cast<int>(token / request.tokens % request.ranks);
  std::vector<int> experts;
  for (int pick = 0; pick < routing->picks(); pick += request.tp)
    experts.push_back(routing->expert_in(routing->slot(rank, token % request.tokens, pick)));
  return experts;
}

Range ExpertLayer::slots_on(int rank, int slices) const {
  const int holders = routing->request().holders;
  return Range{0, routing->slots_a_rank()}.part(rank / slices % holders, holders);
}

ExpertLayer ExpertLayer::on_one_rank(int64_t tokens) const {
  const int shared = routing->request().shared_ranks > 0 ? 1 : 0;
  RoutingRequest request{.tokens = tokens,
                         .experts = routing->request().experts + shared,
                         .top_k = routing->request().top_k + shared,
                         .kind = RoutingRequest::Kind::listed,
                         .choices = {{}}};
  for (int64_t token = 0; token < tokens; ++token)
    std::ranges::copy(experts_of(token), std::back_inserter(request.choices.front()));
  ExpertLayer alone = *this;
  alone.routing = std::make_shared<const Routing>(std::move(request));
  return alone;
}

}  // namespace fusesim::graphs
