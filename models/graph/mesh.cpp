#include "fusesim/models/graph/mesh.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim::graphs {
namespace {

constexpr size_t most_mesh_dimensions = 6;

std::string text_of(int placement) {
  if (placement >= 0) return fmt::format("{}{}", is_zigzag(placement) ? 'Z' : 'S', dimension_of(placement));
  return placement == replicate ? "R" : placement == partial ? "P" : "routed";
}

/// Takes one placement off the front of `rest`, which is in lower case.
int take_placement(std::string& rest, const std::string& text, const Shape& shape, size_t mesh_dimension) {
  const char letter = rest[0];
  const bool cuts = letter == 's' || letter == 'z';
  const size_t end = cuts ? std::min(rest.find_first_not_of("-0123456789", 1), rest.size()) : 1;
  if (letter != 'r' && letter != 'p' && end == 1)
    fail("'{}' is no placement; write R, P or S0 for each mesh dimension, as in S0R", printable(text));
  const auto count = std::ssize(shape);
  const int64_t dimension = cuts ? parse_integer(rest.substr(1, end - 1), INT32_MIN, INT32_MAX) : 0;
  rest.erase(0, end);
  if (!cuts) return letter == 'r' ? replicate : partial;
  if (dimension >= count || dimension < -count)
    fail("mesh dimension {} shards its dimension {}, but its shape {} has only {}", mesh_dimension, dimension,
         shape_text(shape), count);
  const auto cut = static_cast<int>((dimension + count) % count);
  return letter == 'z' ? zigzag(cut) : cut;
}

std::vector<Move> dtensor_moves(const Mesh& mesh, Placements from, const Placements& to) {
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
  for (size_t each = 0; each < sizes.size(); ++each)
    count *= dimension_of(placements[each]) == dimension ? sizes[each] : 1;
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
    Range& range = box[dimension_of(placements[each])];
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
  return std::ranges::all_of(placements, [&](int each) {
    return each < 0 || shape[dimension_of(each)] % pieces(placements, dimension_of(each)) == 0;
  });
}

bool Mesh::has_room_for_zigzags(const Shape& shape, const Placements& placements) const {
  return std::ranges::all_of(placements, [&](int each) {
    const int cut = dimension_of(each);
    return !is_zigzag(each) || (std::ranges::count(placements, cut, dimension_of) == 1 &&
                                shape[cut] % (int64_t{2} * pieces(placements, cut)) == 0);
  });
}

Placements Mesh::parse_placements(const std::string& text, const Shape& shape) const {
  Placements placements;
  std::string rest = lower_case(text);
  std::erase_if(rest, [](char letter) { return std::string_view("(),[] ").find(letter) != std::string_view::npos; });
  for (const std::string_view word : {"shard", "replicate", "partial", "zigzag"}) {
    for (size_t at = 0; (at = rest.find(word)) != std::string::npos;) rest.erase(at + 1, word.size() - 1);
  }
  while (!rest.empty()) placements.push_back(take_placement(rest, text, shape, placements.size()));
  if (placements.size() != sizes.size())
    fail("'{}' places it on {} mesh dimensions, and the mesh has {}", printable(text), placements.size(), sizes.size());
  if (!has_room_for_zigzags(shape, placements))
    fail(
        "'{}': a zigzag cuts a dimension of {} into two equal chunks a rank, and no other mesh dimension may cut it "
        "too",
        printable(text), shape_text(shape));
  return placements;
}

std::string Move::kind() const {
  if (from == replicate) return "";
  if (from == partial) return to == replicate ? "ar" : "rs";
  return to == replicate ? "ag" : "aa";
}

std::string Move::text() const { return fmt::format("{}:{}>{}", dimension, text_of(from), text_of(to)); }

std::vector<Move> moves_between(const Mesh& mesh, Placements from, const Placements& to) {
  std::vector<Move> changes;
  for (size_t each = 0; each < from.size(); ++each) {
    if (from[each] != to[each]) changes.push_back({each, from[each], to[each]});
  }
  const auto has_zigzag = [](const Move& change) { return is_zigzag(change.from) || is_zigzag(change.to); };
  if (std::ranges::none_of(changes, has_zigzag)) return dtensor_moves(mesh, std::move(from), to);
  // A zigzag is done and undone while its dimension is whole. One move does that only if no other shard is in its way.
  const auto cuts_alone = [&](int placement) {
    const auto cuts = [&](const Placements& all) {
      return std::ranges::count(all, dimension_of(placement), dimension_of);
    };
    return placement < 0 || cuts(from) + cuts(to) == 1;
  };
  if (changes.size() == 1 && cuts_alone(changes[0].from) && cuts_alone(changes[0].to)) return changes;
  std::vector<Move> moves;
  Placements plain = to;
  for (const Move& change : changes) {
    if (change.from >= 0 && change.to == partial) return {change};
    if (is_zigzag(change.from))
      moves.push_back({change.dimension, std::exchange(from[change.dimension], replicate), replicate});
    if (is_zigzag(change.to)) plain[change.dimension] = replicate;
  }
  std::ranges::copy(dtensor_moves(mesh, from, plain), std::back_inserter(moves));
  for (const Move& change : changes) {
    if (is_zigzag(change.to)) moves.push_back({change.dimension, replicate, change.to});
  }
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

}  // namespace fusesim::graphs
