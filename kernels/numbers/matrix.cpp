#include "fusesim/kernels/numbers/matrix.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "fusesim/base/random.hpp"

namespace fusesim::kernels {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t huge_page = size_t{2} << 20U;

}  // namespace

Memory host_memory(size_t bytes) {
  const std::align_val_t alignment{bytes >= huge_page ? huge_page : 128};
  auto* const data = static_cast<std::byte*>(::operator new(bytes, alignment));
  // Huge pages, where the kernel grants them, mean fewer page faults and TLB misses.
  if (bytes >= huge_page) madvise(data, bytes, MADV_HUGEPAGE);
  return {data, [alignment](std::byte* own) { ::operator delete(own, alignment); }};
}

Tensor host_tensor(int64_t rows, int64_t columns, DType dtype) {
  Memory memory = host_memory(rows * columns * bytes_of(dtype));
  const Matrix view = packed(memory.get(), rows, columns, dtype);
  return {std::move(memory), view};
}

int64_t wrapped(DType dtype, uint64_t value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  const auto unused = static_cast<unsigned>(64 - 8 * bytes_of(dtype));
  return dtype == DType::uint8 ? static_cast<uint8_t>(value) : static_cast<int64_t>(value << unused) >> unused;
}

int64_t integer_at(const Matrix& matrix, int64_t row, int64_t column) {
  uint64_t bits = 0;
  std::memcpy(&bits, matrix.at(row, column), bytes_of(matrix.dtype));
  return wrapped(matrix.dtype, bits);
}

void set_integer(const Matrix& matrix, int64_t row, int64_t column, uint64_t value) {
  const int64_t kept = wrapped(matrix.dtype, value);
  std::memcpy(matrix.at(row, column), &kept, bytes_of(matrix.dtype));
}

uint32_t code_at(const Matrix& matrix, int64_t row, int64_t column) {
  uint32_t code = 0;
  std::memcpy(&code, matrix.at(row, column), std::min<size_t>(bytes_of(matrix.dtype), sizeof code));
  return code;
}

double value_at(const Matrix& matrix, int64_t row, int64_t column) {
  if (is_integer(matrix.dtype)) return static_cast<double>(integer_at(matrix, row, column));
  const uint32_t code = code_at(matrix, row, column);
  return matrix.dtype == DType::bf16 ? float_of(code << 16U) : decode(matrix.dtype, code);
}

void set_code(const Matrix& matrix, int64_t row, int64_t column, uint32_t code) {
  const uint64_t wide = code;
  std::memcpy(matrix.at(row, column), &wide, bytes_of(matrix.dtype));
}

void set_value(const Matrix& matrix, int64_t row, int64_t column, double value) {
  if (is_only_moved(matrix.dtype)) return set_integer(matrix, row, column, std::llrint(value));
  const bool is_exact_int32 = matrix.dtype == DType::int32 && value >= -0x1p31 && value <= 0x1p31 - 1;
  set_code(
      matrix, row, column,
      is_exact_int32 ? static_cast<uint32_t>(std::llrint(value)) : encode(matrix.dtype, static_cast<float>(value)));
}

void fill_random(const Matrix& matrix, uint64_t seed, double magnitude, Range integers) {
  Random random(seed);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      const uint64_t bits = random.bits();
      // Four uniform numbers add up to nearly a normal one, with a variance of a third.
      const uint64_t sum = (bits & 0xffffU) + ((bits >> 16U) & 0xffffU) + ((bits >> 32U) & 0xffffU) + (bits >> 48U);
      const double normal = (static_cast<double>(sum) / 0x10000 - 2) * 1.7320508;
      if (is_integer(matrix.dtype)) {
        const auto first = static_cast<uint64_t>(integers.begin);
        set_integer(matrix, row, column, first + bits % (static_cast<uint64_t>(integers.end) - first));
      } else {
        set_value(matrix, row, column, normal * magnitude);
      }
    }
  }
}

}  // namespace fusesim::kernels
