#include "fusesim/models/graph/lowering/local.hpp"

#include <numeric>
#include <utility>

namespace fusesim::graphs {
namespace {

/// The box, padded in front with dimensions of size 1.
TensorRanges widened(TensorRanges box, size_t dimensions) {
  box.insert(box.begin(), std::max(dimensions, box.size()) - box.size(), Range{0, 1});
  return box;
}

Region row_of(const Region& matrix, int64_t row) {
  return matrix.with_rows(Range{row, row + 1}.shifted(matrix.rows.begin));
}
Region column_of(const Region& matrix, int64_t column) {
  return matrix.with_columns(Range{column, column + 1}.shifted(matrix.columns.begin));
}

/// The row of `narrow` that a row of `wide` repeats.
int64_t narrow_row(const TensorRanges& narrow, const TensorRanges& wide, int64_t row) {
  int64_t result = 0;
  int64_t stride = 1;
  for (size_t dimension = wide.size() - 1; dimension-- > 0; row /= wide[dimension].size()) {
    result += (narrow[dimension].size() == 1 ? 0 : row % wide[dimension].size()) * stride;
    stride *= narrow[dimension].size();
  }
  return result;
}

/// The strides of the finest dimensions in a tensor whose dimensions are these groups of them.
Shape strides_in(const std::vector<std::vector<int>>& groups, const Shape& sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  std::vector<int> order;
  for (const std::vector<int>& group : groups) order.insert(order.end(), group.begin(), group.end());
  std::ranges::reverse(order);
  for (const int each : order) strides[each] = std::exchange(stride, stride * sizes[each]);
  return strides;
}

/// Copies a view element by element, or in runs where elements stay contiguous.
void copy_view(Builder& b, const Local& from, const Local& to, const View& view) {
  Shape sizes = view.finest;
  for (size_t dimension = 0; dimension < view.from.size(); ++dimension) {
    const std::vector<int>& group = view.from[dimension];
    if (group.empty()) continue;
    sizes[group[0]] = from.box[dimension].size();
    for (size_t each = 1; each < group.size(); ++each) sizes[group[0]] /= sizes[group[each]];
  }
  const Shape reading = strides_in(view.from, sizes);
  const Shape writing = strides_in(view.to, sizes);
  const auto inner =
      std::ranges::find_if(view.to.rbegin(), view.to.rend(), [](const auto& group) { return !group.empty(); });
  const int64_t run =
      inner != view.to.rend() && reading[inner->back()] == 1
          ? std::gcd(sizes[inner->back()], std::gcd(from.region.columns.size(), to.region.columns.size()))
          : 1;
  const auto run_at = [&](const Region& matrix, int64_t at) {
    return row_of(matrix, at / matrix.columns.size()).with_columns(Range{0, run}.shifted(at % matrix.columns.size()));
  };
  for (int64_t at = 0; at < static_cast<int64_t>(to.region.elements()); at += run) {
    int64_t source = 0;
    for (size_t each = 0; each < sizes.size(); ++each) source += at / writing[each] % sizes[each] * reading[each];
    b.hand_on({run_at(from.region, source)}, run_at(to.region, at));
  }
}

}  // namespace

Shape Local::shape() const {
  Shape sizes(box.size());
  std::ranges::transform(box, sizes.begin(), &Range::size);
  return sizes;
}

int64_t Local::matrices() const { return box.size() < 3 ? 1 : matrix_size({box.begin(), box.end() - 1}).rows; }

Region Local::matrix(int64_t index) const { return region.with_rows(region.rows.part(index, matrices())); }

Tile matrix_size(const TensorRanges& box) {
  Tile size{1, box.empty() ? 1 : box.back().size()};
  for (size_t dimension = 0; dimension + 1 < box.size(); ++dimension) size.rows *= box[dimension].size();
  return size;
}

Local new_local(Builder& b, const TensorRanges& box, DType dtype) {
  const Tile size = matrix_size(box);
  return {b.between("shard", size.rows, size.columns, dtype), box};
}

void copy_overlap(Builder& b, const Local& from, const Local& to) {
  const std::array boxes{widened(from.box, 2), widened(to.box, 2)};
  TensorRanges both(boxes[0].size());
  std::ranges::transform(boxes[0], boxes[1], both.begin(), &Range::overlap);
  if (!b.wants_promises() || std::ranges::any_of(both, &Range::empty)) return;
  const size_t down = both.size() - 2;
  for (int64_t matrix = 0; matrix < Local{{}, both}.matrices(); ++matrix) {
    const auto place_in = [&](const TensorRanges& box, const Region& region) {
      int64_t first_row = 0;
      int64_t stride = box[down].size();
      int64_t rest = matrix;
      for (size_t dimension = down; dimension-- > 0; rest /= both[dimension].size()) {
        first_row += (both[dimension].begin + rest % both[dimension].size() - box[dimension].begin) * stride;
        stride *= box[dimension].size();
      }
      return Region{region.buffer, both[down].shifted(region.rows.begin + first_row - box[down].begin),
                    both.back().shifted(region.columns.begin - box.back().begin)};
    };
    b.hand_on({place_in(boxes[0], from.region)}, place_in(boxes[1], to.region));
  }
}

Region passed_on(Builder& b, const Region& source, DType dtype) {
  const Region copy = b.between("operand", source.rows.size(), source.columns.size(), dtype);
  if (b.wants_promises()) b.hand_on({source}, copy);
  return copy;
}

Local sum_of(Builder& b, const std::vector<Region>& terms, const TensorRanges& box, DType dtype) {
  const Local sum = new_local(b, box, dtype);
  b.hand_on(terms, sum.region);
  return sum;
}

Region transposed(Builder& b, const Region& matrix) {
  const Transpose task{matrix, b.scratch("transposed", matrix.columns.size(), matrix.rows.size(), b.dtype_of(matrix))};
  if (b.wants_promises() && !matrix.empty()) {
    b.fuse(Stream::main, "transpose", task);
    b.promise(result_of(task, b.rank()));
  }
  return b.handed_on("transposed", task.out, b.dtype_of(matrix));
}

Local scaled(Builder& b, const Local& tensor, double factor) {
  if (factor == 1) return tensor;
  const Region source = b.handed_on("unscaled", tensor.region, b.dtype_of(tensor.region));
  Gather gather{source, b.scratch("scaled", source.rows.size(), source.columns.size(), b.dtype_of(source))};
  if (b.wants_promises() && !source.empty()) {
    gather.rows.resize(source.rows.size());
    std::iota(gather.rows.begin(), gather.rows.end(), 0);
    gather.factors.assign(gather.rows.size(), static_cast<float>(factor));
    b.promise(gather.out, {{.rank = b.rank(), .input = source, .factor = gather.factors.front()}});
    b.fuse(Stream::main, "scale", gather);
  }
  return {b.handed_on("scaled", gather.out, b.dtype_of(source)), tensor.box};
}

Local viewed(Builder& b, const Local& tensor, const View& view, const TensorRanges& box) {
  const Local result = new_local(b, box, b.dtype_of(tensor.region));
  // All ranks declare the same buffers, whatever they hold.
  const Region turned =
      b.scratch("transposed", result.region.rows.size(), result.region.columns.size(), b.dtype_of(tensor.region));
  if (!b.wants_promises() || result.region.empty()) return result;
  std::vector swapped = view.from;
  if (swapped.size() > 1) std::swap(swapped.back(), swapped[swapped.size() - 2]);
  if (swapped != view.to) {
    copy_view(b, tensor, result, view);
    return result;
  }
  for (int64_t index = 0; index < result.matrices(); ++index) {
    const Transpose task{tensor.matrix(index), result.matrix(index).in(turned)};
    b.fuse(Stream::main, "transpose", task);
    b.promise(result_of(task, b.rank()));
  }
  b.hand_on({turned}, result.region);
  return result;
}

Local as_weights(Builder& b, const Local& tensor) {
  const size_t count = tensor.box.size();
  TensorRanges box = tensor.box;
  std::swap(box[count - 1], box[count - 2]);
  if (!b.wants_promises()) return new_local(b, box, b.dtype_of(tensor.region));
  View view{tensor.shape(), one_by_one(count), one_by_one(count)};
  std::swap(view.to[count - 1], view.to[count - 2]);
  return viewed(b, tensor, view, box);
}

Local zigzagged(Builder& b, const Local& tensor, int dimension, int ranks, bool undoes) {
  const Local result = new_local(b, tensor.box, b.dtype_of(tensor.region));
  const int64_t chunks = int64_t{2} * ranks;
  for (int64_t place = 0; b.wants_promises() && place < chunks; ++place) {
    const int64_t chunk = zigzag_chunk(place, ranks);
    TensorRanges box = tensor.box;
    box[dimension] = tensor.box[dimension].part(undoes ? place : chunk, chunks);
    Local piece = new_local(b, box, b.dtype_of(tensor.region));
    copy_overlap(b, tensor, piece);
    piece.box[dimension] = tensor.box[dimension].part(undoes ? chunk : place, chunks);
    copy_overlap(b, piece, result);
  }
  return result;
}

Local broadcast(Builder& b, const Local& tensor, const TensorRanges& box) {
  const Local result = new_local(b, box, b.dtype_of(tensor.region));
  const Region wide =
      b.between("broadcast", tensor.region.rows.size(), result.region.columns.size(), b.dtype_of(tensor.region));
  if (!b.wants_promises() || result.region.empty()) return result;
  if (tensor.region.columns.size() == wide.columns.size()) b.hand_on({tensor.region}, wide);
  for (int64_t column = 0; tensor.region.columns.size() != wide.columns.size() && column < wide.columns.size();
       ++column)
    b.hand_on({tensor.region}, column_of(wide, column));
  const TensorRanges narrow = widened(tensor.box, box.size());
  for (int64_t row = 0; row < result.region.rows.size(); ++row)
    b.hand_on({row_of(wide, narrow_row(narrow, box, row))}, row_of(result.region, row));
  return result;
}

Local summed(Builder& b, const Local& tensor, const TensorRanges& box) {
  const Local result = new_local(b, box, b.dtype_of(tensor.region));
  const Region wide = b.between("summed rows", result.region.rows.size(), tensor.region.columns.size(), DType::fp32);
  b.spend("sum", b.bytes_of(tensor.region) + b.bytes_of(result.region));
  if (!b.wants_promises() || result.region.empty()) return result;
  std::vector<std::vector<Region>> terms(wide.rows.size());
  const TensorRanges narrow = widened(box, tensor.box.size());
  for (int64_t row = 0; row < tensor.region.rows.size(); ++row)
    terms[narrow_row(narrow, tensor.box, row)].push_back(row_of(tensor.region, row));
  for (int64_t row = 0; row < wide.rows.size(); ++row) b.hand_on(terms[row], row_of(wide, row));
  std::vector<Region> columns(wide.columns.size());
  for (int64_t column = 0; column < wide.columns.size(); ++column) columns[column] = column_of(wide, column);
  b.hand_on(wide.columns == result.region.columns ? std::vector{wide} : columns, result.region);
  return result;
}

}  // namespace fusesim::graphs
