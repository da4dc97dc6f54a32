#include "fusesim/models/sharding/mesh.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim::sharding {
namespace {

constexpr size_t most_mesh_dimensions = 6;

std::string text_of(int placement) {
  return placement == replicate ? "R" : placement == partial ? "P" : fmt::format("S{}", placement);
}

}  // namespace

double elements_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0,
                         [](double count, int64_t size) { return count * static_cast<double>(size); });
}

std::string shape_text(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  if (lower_case(text) == "scalar") return shape;
  for (const std::string& size : split(text, "xX,[]()")) shape.push_back(parse_integer(size, 0, largest_dimension));
  Shape rows = shape;
  for (int64_t& size : rows) size = std::max<int64_t>(size, 1);
  if (shape.size() > most_tensor_dimensions || elements_of(rows) > most_elements)
    fail("a tensor may have {} dimensions and 2^48 elements at most", most_tensor_dimensions);
  return shape;
}

std::string placements_text(const Placements& placements) {
  std::string text;
  for (const int placement : placements) text += text_of(placement);
  return text;
}

Mesh Mesh::parse(const std::string& text) {
  const Shape shape = parse_shape(text);
  if (shape.empty() || shape.size() > most_mesh_dimensions)
    fail("a mesh has 1 to {} dimensions, as in 2x4", most_mesh_dimensions);
  if (elements_of(shape) < 1 || elements_of(shape) > most_ranks) fail("a mesh has 1 to {} ranks", most_ranks);
  return {{shape.begin(), shape.end()}};
}

int Mesh::stride(size_t dimension) const {
  return std::accumulate(sizes.begin() + static_cast<std::ptrdiff_t>(dimension) + 1, sizes.end(), 1,
                         std::multiplies<>());
}

Group Mesh::line(int rank, size_t dimension) const {
  return {rank - coordinate(rank, dimension) * stride(dimension), sizes[dimension], stride(dimension)};
}

int Mesh::pieces(const Placements& placements, int dimension) const {
  int count = 1;
  for (size_t each = 0; each < sizes.size(); ++each) count *= placements[each] == dimension ? sizes[each] : 1;
  return count;
}

int Mesh::shards(const Placements& placements) const {
  return ranks() / pieces(placements, replicate) / pieces(placements, partial);
}

TensorRanges Mesh::box_of(const Shape& shape, const Placements& placements, int rank) const {
  TensorRanges box;
  for (const int64_t size : shape) box.push_back({0, size});
  for (size_t each = 0; each < sizes.size(); ++each) {
    if (placements[each] < 0) continue;
    Range& range = box[placements[each]];
    const int64_t chunk = divide_up(range.size(), sizes[each]);
    const int64_t begin = std::min(range.begin + chunk * coordinate(rank, each), range.end);
    range = {begin, std::min(begin + chunk, range.end)};
  }
  return box;
}

Shape Mesh::local_shape(const Shape& shape, const Placements& placements, int rank) const {
  Shape local;
  for (const Range range : box_of(shape, placements, rank)) local.push_back(range.size());
  return local;
}

bool Mesh::divides(const Shape& shape, const Placements& placements) const {
  return std::ranges::all_of(placements,
                             [&](int each) { return each < 0 || shape[each] % pieces(placements, each) == 0; });
}

Placements Mesh::parse_placements(const std::string& text, const Shape& shape) const {
  Placements placements;
  std::string rest = lower_case(text);
  std::erase_if(rest, [](char letter) { return std::string_view("(),[] ").find(letter) != std::string_view::npos; });
  for (const std::string_view word : {"shard", "replicate", "partial"}) {
    for (size_t at = 0; (at = rest.find(word)) != std::string::npos;) rest.erase(at + 1, word.size() - 1);
  }
  while (!rest.empty()) {
    const size_t end = rest[0] == 's' ? std::min(rest.find_first_not_of("-0123456789", 1), rest.size()) : 1;
    if (rest[0] != 'r' && rest[0] != 'p' && end == 1)
      fail("'{}' is no placement; write R, P or S0 for each mesh dimension, as in S0R", printable(text));
    const auto count = std::ssize(shape);
    const int64_t dimension = end > 1 ? parse_integer(rest.substr(1, end - 1), INT32_MIN, INT32_MAX) : 0;
    if (end > 1 && (dimension >= count || dimension < -count))
      fail("mesh dimension {} shards its dimension {}, but its shape {} has only {}", placements.size(), dimension,
           shape_text(shape), count);
    placements.push_back(end > 1          ? static_cast<int>((dimension + count) % count)
                         : rest[0] == 'r' ? replicate
                                          : partial);
    rest.erase(0, end);
  }
  if (placements.size() != sizes.size())
    fail("'{}' places it on {} mesh dimensions, and the mesh has {}", printable(text), placements.size(), sizes.size());
  return placements;
}

std::string Move::kind() const {
  if (from == replicate) return "";
  if (from == partial) return to == replicate ? "ar" : "rs";
  return to == replicate ? "ag" : "aa";
}

std::string Move::text() const { return fmt::format("{}:{}>{}", dimension, text_of(from), text_of(to)); }

std::vector<Move> moves_between(const Mesh& mesh, Placements from, const Placements& to) {
  std::vector<Move> moves;
  const auto move = [&](size_t dimension, int target) {
    if (from[dimension] != target) moves.push_back({dimension, std::exchange(from[dimension], target), target});
  };
  // Inner shards lie within outer ones, so they are undone first wherever those change.
  for (size_t dimension = mesh.shards(from) > 1 ? mesh.dimensions() : 0; dimension-- > 0;) {
    const int target = to[dimension];
    bool nests_alike = true;
    for (size_t outer = 0; target >= 0 && outer < dimension; ++outer)
      nests_alike &= (from[outer] == target) == (to[outer] == target);
    move(dimension, nests_alike ? target : replicate);
  }
  for (size_t dimension = 0; dimension < mesh.dimensions(); ++dimension) move(dimension, to[dimension]);
  return moves;
}

double dtensor_cost(const Mesh& mesh, int ranks_per_node, double bytes, const Placements& from, const Placements& to) {
  constexpr double base_latency = 6.6;
  constexpr double host_bandwidth = 87.7;
  double gibibytes = bytes / mesh.shards(from) / 0x1p30;
  double cost = 0;
  for (const Move& move : moves_between(mesh, from, to)) {
    if (!move.is_possible()) return unlimited;
    const std::string kind = move.kind();
    if (kind.empty()) continue;
    const int size = mesh.sizes[move.dimension];
    const bool leaves_host = size * mesh.stride(move.dimension) > ranks_per_node;
    const int hops = (kind == "ar" ? 2 : 1) * (size - 1);
    if (kind == "ag") gibibytes *= size;
    cost += base_latency + hops * (leaves_host ? 2.7 : 0.6) +
            gibibytes * hops / size / (host_bandwidth * (leaves_host ? 0.22 : 1)) * 1e6 + (kind == "aa" ? 1 : 0);
    if (kind == "rs") gibibytes /= size;
  }
  return cost;
}

}  // namespace fusesim::sharding
