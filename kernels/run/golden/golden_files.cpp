#include "fusesim/kernels/run/golden/golden_files.hpp"

#include "fusesim/base/files.hpp"

namespace fusesim::kernels {
namespace {

/// Calls `visit(in the buffer, in the file)` on each element.
template <typename Visit>
void pair_elements(const GoldenFile& file, const Matrix& stored, const Matrix& buffer, const Visit& visit) {
  const int64_t each = buffer.rows / std::max<int64_t>(file.transposed_blocks, 1);
  for (int64_t row = 0; row < buffer.rows; ++row) {
    for (int64_t column = 0; column < buffer.columns; ++column) {
      visit(buffer.at(row, column), file.transposed_blocks == 0
                                        ? stored.at(row, column)
                                        : stored.at(0, (row / each * buffer.columns + column) * each + row % each));
    }
  }
}

/// Values that print alike may differ in their bits: the two zeros, NaNs, and large integers.
void compare_bits(const Matrix& got, const Matrix& wanted, int64_t row, int64_t column,
                  const std::function<std::string()>& place, Verdict& verdict) {
  const int64_t wrong_before = verdict.wrong;
  verdict.compare(value_at(got, row, column), value_at(wanted, row, column), 0, place);
  if (verdict.wrong > wrong_before ||
      std::memcmp(got.at(row, column), wanted.at(row, column), bytes_of(got.dtype)) == 0)
    return;
  if (verdict.wrong++ == 0) verdict.first_wrong = place() + " has other bits than the file";
}

}  // namespace

Tensor read_raw(const std::string& path, int64_t rows, int64_t columns, DType dtype) {
  constexpr size_t slack = size_t{1} << 20U;
  const auto size = static_cast<size_t>(rows * columns * bytes_of(dtype));
  const std::string bytes = read_file(path, 2 * size + slack);
  if (bytes.size() != size)
    fail("{}: {} bytes, but {} x {} of {} take {}", path, bytes.size(), rows, columns, name_of(dtype), size);
  Tensor tensor = host_tensor(rows, columns, dtype);
  std::memcpy(tensor.view.data, bytes.data(), size);
  return tensor;
}

void from_file_layout(const GoldenFile& file, const Matrix& stored, const Matrix& buffer) {
  pair_elements(file, stored, buffer,
                [&](std::byte* own, const std::byte* in_file) { std::memcpy(own, in_file, bytes_of(buffer.dtype)); });
}

Tensor to_file_layout(const GoldenFile& file, const Matrix& buffer) {
  Tensor stored = host_tensor(std::max(buffer.rows, file.least_rows), buffer.columns, buffer.dtype);
  std::memset(stored.view.data, 0, stored.view.bytes());
  pair_elements(file, stored.view, buffer,
                [&](const std::byte* own, std::byte* in_file) { std::memcpy(in_file, own, bytes_of(buffer.dtype)); });
  return stored;
}

Tensor tensor_of(const GoldenTable& table) {
  const int64_t columns = table.shape.empty() ? 1 : table.shape.back();
  Tensor tensor = host_tensor(std::ssize(table.values) / columns, columns, table.dtype);
  for (int64_t at = 0; at < std::ssize(table.values); ++at) set_value(tensor.view, 0, at, table.values[at]);
  return tensor;
}

Verdict compare_with_file(const std::string& folder, const GoldenFile& file, const Output& output) {
  const std::string name = file.name_for(output.rank).value();
  const Tensor padded = to_file_layout(file, output.values);
  const Matrix& got = padded.view;
  const Tensor wanted =
      read_raw(fmt::format("{}/{}", folder, name), got.rows, got.columns, file.is_unrounded ? DType::fp32 : got.dtype);
  Verdict verdict;
  const auto compare = [&](int64_t row, int64_t column, const Expected& expected) {
    const auto place = [&] {
      return fmt::format("by {}, rank {}'s {}[{}, {}]", name, output.rank, output.buffer.name, row, column);
    };
    if ((expected.is_moved || is_integer(got.dtype)) && !file.is_unrounded)
      return compare_bits(got, wanted.view, row, column, place, verdict);
    verdict.compare(value_at(got, row, column), value_at(wanted.view, row, column),
                    expected.tolerance + 2 * rounding_error(got.dtype, expected.value), place);
  };
  output.for_each(compare);
  for (int64_t at = output.values.rows * got.columns; at < got.rows * got.columns; ++at)
    compare(at / got.columns, at % got.columns, {.is_moved = true});
  return verdict;
}

Verdict compare_with_file(const std::string& folder, const GoldenTable& table) {
  const Tensor got = tensor_of(table);
  const Tensor wanted =
      read_raw(fmt::format("{}/{}", folder, table.name), got.view.rows, got.view.columns, table.dtype);
  Verdict verdict;
  for (int64_t row = 0; row < got.view.rows; ++row) {
    for (int64_t column = 0; column < got.view.columns; ++column) {
      compare_bits(
          got.view, wanted.view, row, column,
          [&] { return fmt::format("{}[{}, {}], by the case,", table.name, row, column); }, verdict);
    }
  }
  return verdict;
}

}  // namespace fusesim::kernels
