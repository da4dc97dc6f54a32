#include "fusesim/models/graph/expert_layer.hpp"
#include "fusesim/models/graph/graph.hpp"
#include "fusesim/models/operands/shard.hpp"

// Which elements of a placed value each rank holds.

namespace fusesim::graphs {
namespace {

/// The shape of all shards side by side. Copies of a part make it larger than the tensor.
Shape shape_with_copies(const Mesh& mesh, const Value& value) {
  Shape shape = value.shape;
  if (value.parted < 0) return shape;
  const int ranks = mesh.pieces(value.placements, value.parted);
  shape[value.parted] = 0;
  for (const Part& part : value.parts) shape[value.parted] += ranks * part.size_among(ranks);
  return shape;
}

bool is_stack_of_experts(const Value& value) { return value.experts >= 0 && value.shape.size() == 3; }

std::vector<int64_t> places_in_parts(const Value& value, int ranks, int64_t own) {
  std::vector<int64_t> places;
  int64_t before = 0;
  for (const Part& part : value.parts) {
    const int64_t first = before + own * part.units / ranks * part.width;
    for (int64_t at = 0; at < part.size_among(ranks); ++at) places.push_back(first + at);
    before += part.units * part.width;
  }
  return places;
}

/// Where each of a shard's indices along one dimension lies in the whole tensor.
std::vector<int64_t> places_along(const Graph& graph, const Value& value, int dimension, Range own, int rank) {
  const int ranks = graph.mesh_of(value).pieces(value.placements, dimension);
  if (dimension == value.parted) return places_in_parts(value, ranks, own.begin / own.size());
  std::vector<int64_t> places;
  for (int64_t at = own.begin; at < own.end; ++at) {
    if (dimension == 0 && is_stack_of_experts(value)) {
      const ExpertLayer& layer = *graph.expert_layers[value.experts];
      const int64_t slot = layer.slots_on(rank, graph.expert_mesh.sizes[slice_axis]).begin + at;
      places.push_back(layer.routing->expert_in({rank % layer.routing->request().ranks, static_cast<int>(slot)}));
    } else if (std::ranges::count(value.placements, zigzag(dimension)) > 0) {
      const int64_t chunk = own.size() / 2;
      places.push_back(zigzag_chunk(at / chunk, ranks) * chunk + at % chunk);
    } else {
      places.push_back(at);
    }
  }
  return places;
}

}  // namespace

TensorRanges Graph::box_of(const Value& value, int rank) const {
  const Mesh& own = mesh_of(value);
  TensorRanges box = own.box_of(value.parted < 0 ? value.shape : shape_with_copies(own, value), value.placements, rank);
  if (is_stack_of_experts(value))
    box[0] = {0, expert_layers[value.experts]->slots_on(rank, expert_mesh.sizes[slice_axis]).size()};
  if (value.has_routed_rows()) {
    Range& rows = box[value.is_transposed ? 1 : 0];
    rows = {0, divide_up(rows.size(), own.sizes[expert_axis])};
  }
  return box;
}

bool Graph::divides_evenly(const Value& value) const {
  const Mesh& own = mesh_of(value);
  return own.divides(value.parted < 0 ? value.shape : shape_with_copies(own, value), value.placements);
}

double Graph::local_elements(const Value& value) const {
  double elements = 1;
  for (const Range range : box_of(value, 0)) elements *= real(range.size());
  return elements;
}

std::shared_ptr<const Shard> Graph::shard_of(const Value& value, int rank) const {
  const TensorRanges box = box_of(value, rank);
  // `check` takes tensors that are far too large to list, and never asks for an index.
  const auto places = std::make_shared<std::vector<std::vector<int64_t>>>();
  Graph layout{.mesh = mesh, .expert_mesh = expert_mesh};
  if (value.experts >= 0) layout.expert_layers = expert_layers;
  const auto whole_index = [places, layout = std::move(layout), value, box, rank](int64_t own) {
    while (places->size() < box.size()) {
      const auto dimension = static_cast<int>(places->size());
      places->push_back(places_along(layout, value, dimension, box[dimension], rank));
    }
    int64_t index = 0;
    int64_t stride = 1;
    for (size_t dimension = box.size(); dimension-- > 0; own /= box[dimension].size()) {
      const int64_t place = (*places)[dimension][own % box[dimension].size()];
      if (place < 0) return Shard::nowhere;
      index += place * stride;
      stride *= value.shape[dimension];
    }
    return index;
  };
  return std::make_shared<const Shard>(Shard{value.name, static_cast<int64_t>(elements_of(value.shape)), whole_index});
}

}  // namespace fusesim::graphs
