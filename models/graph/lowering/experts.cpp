#include <set>

#include "fusesim/models/graph/expert_layer.hpp"
#include "fusesim/models/graph/lowering/lowering.hpp"

namespace fusesim::graphs {
namespace {

/// Besides its exchange, a dispatch or a combine finds the layout, permutes the rows and pads them.
constexpr int operators_around_an_exchange = 3;

/// The SMs that SGLang gives a combine beside the experts' last product: few on Hopper, and more where there are FP4
/// units.
int sms_beside_a_product(const Device& device) {
  return std::min(device.peak(DType::fp4) > 0 ? 32 : 3, device.sms / 2);
}

/// Runs of a batch's rows that also follow each other among all rows of the rank, each with its start there.
std::vector<std::pair<Range, int64_t>> runs_within(const Batch& part, const Batch& whole, int rank) {
  std::map<std::tuple<int, int64_t, int>, int64_t> places;
  for (const auto& [source, token, pick] : whole.at_experts(rank))
    places.try_emplace({source, token, pick}, places.size());
  std::vector<std::pair<Range, int64_t>> runs;
  int64_t row = 0;
  for (const auto& [source, token, pick] : part.at_experts(rank)) {
    const int64_t place = places.at({source, token, pick});
    if (runs.empty() || runs.back().second + runs.back().first.size() != place)
      runs.emplace_back(Range{row, row}, place);
    runs.back().first.end = ++row;
  }
  return runs;
}

/// Copies a batch's rows out of all rows of the rank, or with `is_stored` into them.
void copy_rows(Builder& b, const std::vector<std::pair<Range, int64_t>>& runs, const Region& part, const Region& whole,
               bool is_stored) {
  for (const auto& [rows, first] : runs) {
    const Region own = part.with_rows(rows);
    const Region among_all = whole.with_rows({first, first + rows.size()});
    is_stored ? b.hand_on({own}, among_all) : b.hand_on({among_all}, own);
  }
}

/// The nodes between a dispatch and its combine, by when they can run.
struct RoutedNodes {
  RoutedNodes(const Graph& graph, std::span<const Node> nodes) {
    for (const Node& node : nodes.subspan(1, nodes.size() - 2)) {
      const Value& out = graph.values[node.outputs[0]];
      const bool waits_for_all = node.kind == Node::Kind::grouped_weights || node.kind == Node::Kind::view;
      if (out.is_weight() && !out.is_gradient) {
        before.push_back(&node);
      } else {
        (out.experts < 0 ? meanwhile : waits_for_all ? after : each_batch).push_back(&node);
      }
    }
    written.insert(nodes.front().outputs[0]);
    for (const Node* node : each_batch) {
      for (const int value : node->inputs) {
        if (graph.values[value].has_routed_rows() && !written.contains(value)) read.insert(value);
      }
      written.insert(node->outputs.begin(), node->outputs.end());
    }
  }

  std::vector<const Node*> before;
  std::vector<const Node*> meanwhile;
  std::vector<const Node*> each_batch;
  std::vector<const Node*> after;
  std::set<int> read;     ///< Routed rows from elsewhere, such as those that the forward pass saved.
  std::set<int> written;  ///< What each batch has a piece of.
};

}  // namespace

Lowering::Experts& Lowering::experts_of(const Value& value) {
  if (const auto known = experts_.find(value.experts); known != experts_.end()) return known->second;
  const ExpertLayer& layer = *graph_.expert_layers[value.experts];
  const int ranks = layer.routing->request().ranks;
  Experts experts{.query = layer.query(query_), .ranks = {rank_ / ranks * ranks, ranks}, .own = rank_ % ranks};
  experts.query.placement = placement_of(experts.ranks, b_.placement());
  expert_options(experts.query).shared = 0;
  experts.carrier = carrier_of(experts.query, /*is_in_a_layer=*/true);
  experts.carrier.applies_gates = false;
  // Ranks that have the same tokens go on together, so each is timed with the work of the busiest.
  const int holders = layer.routing->request().holders;
  const int slices = graph_.expert_mesh.sizes[slice_axis];
  const int holder = holders > 1 && !b_.wants_promises() ? busiest_holder(*layer.routing) : rank_ / slices % holders;
  experts.slots = layer.slots_on(holder * slices, slices);
  experts.batch =
      &Batch::of(*layer.routing, experts.query.placement, experts.carrier.direct, {.slots = {holder, holders}});
  return experts_[value.experts] = std::move(experts);
}

Shape Lowering::offsets_of(const Node& node) {
  const Value& rows = value_of(node.inputs[0]);
  if (!rows.has_routed_rows()) return node.offsets;
  const Experts& experts = experts_of(rows);
  const Batch& batch = *experts.batch;
  const int64_t slots = experts.slots.size();
  // The kernel's cost knows one depth, so the weights' gradients are timed with the mean.
  const bool takes_mean = node.kind == Node::Kind::grouped_weights && !b_.wants_promises();
  Shape offsets;
  for (auto slot = static_cast<int>(experts.slots.begin); slot < experts.slots.end; ++slot) {
    offsets.push_back(takes_mean                     ? Range{0, batch.rows_on(experts.own)}.part(slot, slots).end
                      : batch.slots().contains(slot) ? batch.rows_of({experts.own, slot}).end
                      : offsets.empty()              ? 0
                                                     : offsets.back());
  }
  return offsets;
}

/// A low-latency exchange holds no SMs while its rows travel, but its kernels that send and receive run on the main
/// stream.
void Lowering::add_hooks(const Node& node) {
  const bool dispatches = node.kind == Node::Kind::dispatch;
  if (node.queue != token_queue || node.is_streamed || graph_.trains() ||
      (!dispatches && node.kind != Node::Kind::combine))
    return;
  const Experts& experts = experts_of(value_of(dispatches ? node.outputs[0] : node.inputs[0]));
  if (expert_options(experts.query).dispatch != Dispatch::low_latency) return;
  const Seconds time = b_.system().mover(dispatches ? experts.carrier.outward : experts.carrier.back).startup;
  b_.then(Stream::main, "experts: send and receive", Opaque{time, Opaque::Role::communication});
}

Local Lowering::dispatch(const Node& node) {
  const Value& out = value_of(node.outputs[0]);
  const Experts& experts = experts_of(out);
  const TensorRanges box = box_of(node.outputs[0]);
  const Region tokens = operand(input(node, 0), out.dtype);
  host_.add_operators(node.is_timed ? operators_around_an_exchange : 0);
  const Region rows = b_.scratch("routed", box[0].size(), box[1].size(), out.dtype);
  b_.embed(node.name, experts.ranks, {}, [&] { fusesim::dispatch(b_, experts.carrier, *experts.batch, tokens, rows); });
  return sum_of(b_, {rows}, box, out.dtype);
}

Local Lowering::combine(const Node& node) {
  const Experts& experts = experts_of(value_of(node.inputs[0]));
  const TensorRanges box = box_of(node.outputs[0]);
  const DType dtype = value_of(node.outputs[0]).dtype;
  const Region results = passed_on(b_, input(node, 0).region, dtype);
  host_.add_operators(node.is_timed ? operators_around_an_exchange : 0);
  const Region out = b_.scratch("combined", box[0].size(), box[1].size(), dtype);
  b_.embed(node.name, experts.ranks, {}, [&] {
    Carrier carrier = experts.carrier;
    if (node.is_streamed) carrier.sms = sms_beside_a_product(b_.system().device);
    Combine combine(b_, carrier, {experts.batch}, box[1].size(), dtype);
    combine.send(results);
    if (node.is_streamed) b_.then(Stream::main, "wait for the last rows", Wait{events_.at(node.inputs[0]), 1, true});
    combine.finish(Stream::main, out, 0);
    if (!b_.wants_promises()) return;
    std::vector<std::vector<Contribution>> terms(box[0].size());
    for (const auto& [own, slot, row] : experts.batch->landings(b_.rank()))
      terms[own.token].push_back({slot.rank, results.with_rows({row, row + 1})});
    for (int64_t token = 0; token < std::ssize(terms); ++token)
      b_.promise(out.with_rows({token, token + 1}), std::move(terms[token]));
  });
  return sum_of(b_, {out}, box, dtype);
}

void Lowering::run_fused_experts(std::span<const Node> nodes) {
  const RoutedNodes routed(graph_, nodes);
  const Node& first = nodes.front();
  const Node& last = nodes.back();
  const auto run_all = [&](const std::vector<const Node*>& some) {
    for (const Node* node : some) run_on_queue(*node);
  };
  run_all(routed.before);
  Experts& experts = experts_of(value_of(first.outputs[0]));
  const Experts uncut = experts;
  experts.query = dispatched_for(experts.query, first.schedule);
  std::map<int, Local> wholes;
  for (const int value : routed.read) wholes[value] = locals_[value];
  for (const int value : routed.written) wholes[value] = fresh(value);
  std::map<int, std::vector<Region>> addends;

  Query layer = experts.query;
  layer.dtype = value_of(first.outputs[0]).dtype;
  auto& work = layer.options.get<ExpertWork>();
  work.meanwhile = [&] { run_all(routed.meanwhile); };
  work.compute = [&](const Batch& batch, const Region& rows, Launches launches) {
    experts.batch = &batch;
    experts.launches = launches;
    const auto runs =
        b_.wants_promises() ? runs_within(batch, *uncut.batch, experts.own) : std::vector<std::pair<Range, int64_t>>{};
    for (const int value : routed.read)
      copy_rows(b_, runs, (locals_[value] = fresh(value)).region, wholes[value].region, /*is_stored=*/false);
    locals_[first.outputs[0]] = sum_of(b_, {rows}, box_of(first.outputs[0]), layer.dtype);
    run_all(routed.each_batch);
    for (const int value : routed.written) {
      value_of(value).is_weight()
          ? addends[value].push_back(locals_[value].region)
          : copy_rows(b_, runs, locals_[value].region, wholes[value].region, /*is_stored=*/true);
    }
    return passed_on(b_, locals_[last.inputs[0]].region, layer.out_dtype);
  };
  Region out;
  b_.with_own_scratch(std::to_string(++scopes_), [&] {
    out = embed_op(b_, "experts", experts.ranks, layer, first.schedule, {{"x", operand(input(first, 0), layer.dtype)}})
              .at("out");
  });

  experts = uncut;
  for (const auto& [value, terms] : addends) b_.hand_on(terms, wholes[value].region);
  for (auto& [value, whole] : wholes) locals_[value] = std::move(whole);
  locals_[last.outputs[0]] = sum_of(b_, {out}, box_of(last.outputs[0]), layer.out_dtype);
  run_all(routed.after);
}

}  // namespace fusesim::graphs
