#include "fusesim/models/ops/single/tensor_collectives.hpp"

#include <cmath>
#include <numeric>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr size_t most_dimensions = 8;

int64_t product_of(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

std::vector<int64_t> parse_shape(const std::string& text) {
  std::vector<int64_t> shape;
  double elements = 1;
  for (const std::string& size : split(lower_case(text), "x")) {
    shape.push_back(parse_integer(size, 1, largest_dimension));
    elements *= static_cast<double>(shape.back());
  }
  if (shape.empty() || shape.size() > most_dimensions) fail("write 1 to {} sizes, as in 128x8192", most_dimensions);
  if (elements > most_elements / most_ranks * 1024) fail("a tensor may have 2^41 elements at most");
  return shape;
}

Group group_of(const Query& query, int rank) {
  const int groups = tensor_options(query).groups;
  return {rank % groups, static_cast<int>(divide_up(query.placement.ranks - rank % groups, groups)), groups};
}

void gather_rows(Builder& b, const Query& query, Group group) {
  const auto [rows, columns] = matrix_of(tensor_options(query));
  const Region own = valid_corner(query, b.input("input", rows, columns, query.dtype));
  const Region out = b.output("out", group.size * rows, columns, query.dtype);
  const Blocks blocks = [&](int owner) { return own.in(out).with_rows(own.rows.shifted(owner * own.rows.size())); };
  clear_around(b, out, own.with_rows({0, group.size * own.rows.size()}));
  if (group.size == 1) b.launch(Stream::main, "copy", Sum{{own}, blocks(0)});
  if (group.size > 1) b.in_group(group, [&] { all_gather(b, tensor_channel(query), own, blocks); });
  for (int owner = 0; b.wants_promises() && owner < group.size; ++owner)
    b.promise(blocks(owner), {{group[owner], own}});
}

/// The dimensions before the joined one are rows, and the others columns.
void gather_columns(Builder& b, const Query& query, Group group) {
  const std::span shape(tensor_options(query).shape);
  const int64_t rows = product_of(shape.first(tensor_options(query).dimension));
  const int64_t columns = product_of(shape.subspan(tensor_options(query).dimension));
  const Region own = b.input("input", rows, columns, query.dtype);
  const Region out = b.output("out", rows, group.size * columns, query.dtype);
  const Blocks blocks = [&](int owner) { return out.with_columns(own.columns.shifted(owner * columns)); };
  for (int owner = 0; b.wants_promises() && owner < group.size; ++owner)
    b.promise(blocks(owner), {{group[owner], own}});
  if (group.size == 1) return b.launch(Stream::main, "copy", Sum{{own}, out});

  const Channel channel = tensor_channel(query);
  const CollectiveCall call =
      call_on(channel, Collective::all_gather, placement_of(group, b.placement()), out.elements());
  if (rows == 1 || !is_library(choose_method(b.system(), call, query.algorithm).mover))
    return b.in_group(group, [&] { all_gather(b, channel, own, blocks); });

  // The library lays whole tensors one after another, so a further kernel puts their rows side by side.
  const Region stacked = b.scratch("stacked", group.size * rows, columns, query.dtype);
  const Blocks tensors = [&](int owner) { return stacked.with_rows(own.rows.shifted(owner * rows)); };
  b.in_group(group, [&] { all_gather(b, channel, own, tensors); });
  b.launch(Stream::main, "interleave rows", Sum{{tensors(0)}, blocks(0)}, 2 * b.bytes_of(out));
  for (int owner = 1; owner < group.size; ++owner)
    b.fuse(Stream::main, "interleave rows", Sum{{tensors(owner)}, blocks(owner)});
}

void sum_all(Builder& b, const Query& query, Group group) {
  const auto [rows, columns] = matrix_of(tensor_options(query));
  const Region in = valid_corner(query, b.input("input", rows, columns, query.dtype));
  const Region out = b.output("out", rows, columns, query.dtype);
  clear_around(b, out, in);
  if (group.size == 1) b.launch(Stream::main, "copy", Sum{{in}, in.in(out)});
  if (group.size > 1) b.in_group(group, [&] { all_reduce(b, tensor_channel(query), in, in.in(out)); });
  if (b.wants_promises()) b.promise(in.in(out), sum_over(group, in));
}

void sum_blocks(Builder& b, const Query& query, Group group) {
  const int64_t rows = tensor_options(query).shape.front();
  const Region in = b.input("input", rows, product_of(tensor_options(query).shape) / rows, query.dtype);
  if (rows % group.size != 0) b.break_symmetry();
  const Region own = in.with_rows(in.rows.part(group.index_of(b.rank()), group.size));
  const Region out = b.output("out", own.rows.size(), own.columns.size(), query.dtype);
  if (group.size == 1) b.launch(Stream::main, "copy", Sum{{in}, out});
  if (group.size > 1) b.in_group(group, [&] { reduce_scatter(b, tensor_channel(query), row_blocks(b, in), out); });
  if (b.wants_promises()) b.promise(out, sum_over(group, own));
}

}  // namespace

void read_tensor_flags(const Flags& flags, Query& query) {
  auto& tensor = query.options.get<TensorOptions>();
  tensor.shape = parse_flag(flags, "shape", parse_shape).value_or(tensor.shape);
  for (const char* name : {"valid", "dim", "groups", "tile"}) {
    if (tensor.shape.empty() && flags.contains(name))
      fail("--{}: this needs the tensor's --shape, in place of --bytes", name);
  }
  if (tensor.shape.empty()) return;
  const auto dimensions = static_cast<int>(tensor.shape.size());
  tensor.dimension = (parse_count(flags, "dim", -dimensions, dimensions - 1).value_or(0) + dimensions) % dimensions;
  tensor.groups = parse_count(flags, "groups", 1, query.placement.ranks).value_or(1);
  tensor.valid = parse_flag(flags, "valid", [&](const std::string& text) {
    if (dimensions != 2 || tensor.dimension != 0) fail("it needs a --shape of rows and columns, and --dim 0");
    const Tile valid = parse_sides(text, largest_dimension);
    if (valid.rows > tensor.shape[0] || valid.columns > tensor.shape[1])
      fail("{} does not fit in {}x{}", printable(text), tensor.shape[0], tensor.shape[1]);
    return valid;
  });
}

Tile matrix_of(const TensorOptions& tensor) {
  return {product_of(tensor.shape) / tensor.shape.back(), tensor.shape.back()};
}

Region valid_corner(const Query& query, const Region& whole) {
  const auto& valid = tensor_options(query).valid;
  return valid ? Region{whole.buffer, {0, valid->rows}, {0, valid->columns}} : whole;
}

void clear_around(Builder& b, const Region& whole, const Region& corner) {
  for (const Region& rest : {Region{whole.buffer, corner.rows, {corner.columns.end, whole.columns.end}},
                             whole.with_rows({corner.rows.end, whole.rows.end})}) {
    if (rest.empty()) continue;
    b.launch(Stream::main, "clear", Sum{{}, rest});
    b.promise(rest, {});
  }
}

Channel tensor_channel(const Query& query, Stream stream) {
  constexpr double alignment = 16;
  const TensorOptions& tensor = tensor_options(query);
  Channel channel{.stream = stream,
                  .algorithm = query.algorithm,
                  .dtype = query.dtype,
                  .sms = query.sms,
                  .tile = query.tile,
                  .aiter = query.options.get<AiterOptions>()};
  if (tensor.dimension == 0) return channel;
  const bool is_aligned = std::fmod(static_cast<double>(tensor.shape.back()) * size_of(query.dtype), alignment) == 0;
  channel.along = tensor.dimension + 1 < std::ssize(tensor.shape) ? Along::middle
                  : is_aligned                                    ? Along::last
                                                                  : Along::last_unaligned;
  return channel;
}

CollectiveCall tensor_call(const Query& query, Collective collective) {
  const Group group = group_of(query, 0);
  const auto [rows, columns] = tensor_options(query).valid.value_or(matrix_of(tensor_options(query)));
  return call_on(tensor_channel(query), collective, placement_of(group, query.placement),
                 static_cast<double>(rows * columns) * (collective == Collective::all_gather ? group.size : 1));
}

Facts describe_tensor(const Query& query) {
  const TensorOptions& tensor = tensor_options(query);
  if (tensor.shape.empty()) return {};
  std::string text;
  for (const int64_t size : tensor.shape) text += fmt::format("{}{}", text.empty() ? "" : " x ", size);
  if (tensor.valid) text += fmt::format(", of which {} x {} is valid", tensor.valid->rows, tensor.valid->columns);
  if (tensor.dimension > 0) text += fmt::format(", joined along dimension {}", tensor.dimension);
  Facts facts{{"per rank", text}};
  if (tensor.groups > 1)
    facts.emplace_back("groups", fmt::format("{} at once, of up to {} ranks", tensor.groups, group_of(query, 0).size));
  return facts;
}

Traits tensor_traits(const Query& query) {
  const TensorOptions& tensor = tensor_options(query);
  const auto& aiter = query.options.get<AiterOptions>();
  return {.is_as_measured = tensor.groups == 1 && (tensor.shape.empty() || !query.tile),
          .is_plain_call =
              tensor.groups == 1 && !tensor.valid && tensor.dimension == 0 && !aiter.staged && !aiter.gather_dtype};
}

void collective_on_tensor(Builder& b, const Query& query, Collective collective) {
  const Group group = group_of(query, b.rank());
  if (b.ranks() % tensor_options(query).groups != 0) b.break_symmetry();
  if (collective == Collective::all_reduce) return sum_all(b, query, group);
  if (collective == Collective::reduce_scatter) return sum_blocks(b, query, group);
  tensor_options(query).dimension == 0 && tensor_options(query).shape.size() > 1 ? gather_rows(b, query, group)
                                                                                 : gather_columns(b, query, group);
}

}  // namespace fusesim
