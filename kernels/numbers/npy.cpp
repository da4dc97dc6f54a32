#include "fusesim/kernels/numbers/npy.hpp"

#include <algorithm>
#include <array>
#include <regex>
#include <vector>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::kernels {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t longest_header = 4096;

struct Header {
  bool big_endian = false;
  char kind = 'f';
  size_t width = 4;
  bool by_column = false;
  std::vector<int64_t> shape;
  size_t data_offset = 0;
};

std::string field(const std::string& dictionary, const std::string& key, const std::string& value_pattern) {
  std::smatch match;
  if (!std::regex_search(dictionary, match, std::regex("['\"]" + key + "['\"] *: *" + value_pattern))) {
    fail("its header has no '{}' that fusesim reads; save a plain array of floats or integers", key);
  }
  return match[1];
}

Header parse_header(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < 12) fail("not a .npy file; write it with numpy.save");
  const size_t length_bytes = file[magic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[magic.size() + 2], length_bytes);
  Header header{.data_offset = magic.size() + 2 + length_bytes + length};
  if (length > longest_header || header.data_offset > file.size()) fail("its header is damaged or cut off");

  const std::string dictionary(file.substr(header.data_offset - length, length));
  const std::string type = field(dictionary, "descr", "['\"]([<>|=](f[248]|[iu][1248]|V[12]|b1))['\"]");
  header.big_endian = type[0] == '>';
  header.kind = type[1];
  header.width = type[2] - '0';
  header.by_column = field(dictionary, "fortran_order", "(True|False)") == "True";
  for (const std::string& size : split(field(dictionary, "shape", R"(\(([0-9L, ]{0,200})\))"), ",L")) {
    header.shape.push_back(parse_integer(size, 0, int64_t{1} << 50));
  }
  return header;
}

/// Dimensions of size 1 are ignored, so that a vector fits a matrix of one row.
bool fits(std::vector<int64_t> shape, const Matrix& matrix) {
  std::vector<int64_t> wanted{matrix.rows, matrix.columns};
  std::erase(shape, 1);
  std::erase(wanted, 1);
  return shape == wanted;
}

double number_of(uint64_t bits, const Header& header) {
  if (header.kind == 'u' || header.kind == 'b') return static_cast<double>(bits);
  if (header.kind == 'i') {
    const size_t unused = 64 - 8 * header.width;
    return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
  }
  if (header.width < 8) return decode(header.width == 2 ? DType::fp16 : DType::fp32, static_cast<uint32_t>(bits));
  double value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

void read_elements(std::string_view file, const Matrix& into) {
  const Header header = parse_header(file);
  if (!fits(header.shape, into)) {
    std::vector<std::string> sizes;
    sizes.reserve(header.shape.size());
    for (const int64_t size : header.shape) sizes.push_back(std::to_string(size));
    fail("its shape is ({}), and this query needs ({}, {})", join(sizes), into.rows, into.columns);
  }
  const std::string_view data = file.substr(header.data_offset);
  if (data.size() < into.rows * into.columns * header.width) fail("it is cut off");
  if (header.kind == 'V' && static_cast<int64_t>(header.width) != bytes_of(into.dtype)) {
    fail("its raw elements have {} bytes, and {} has {}", header.width, name_of(into.dtype), bytes_of(into.dtype));
  }
  for (int64_t row = 0; row < into.rows; ++row) {
    for (int64_t column = 0; column < into.columns; ++column) {
      const int64_t index = header.by_column ? column * into.rows + row : row * into.columns + column;
      uint64_t bits = 0;
      std::memcpy(&bits, &data[index * header.width], header.width);
      if (header.big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * header.width);
      if (header.kind == 'V' || (into.dtype == DType::int64 && header.kind == 'i' && header.width == sizeof bits)) {
        std::memcpy(into.at(row, column), &bits, header.width);
      } else {
        set_value(into, row, column, number_of(bits, header));
      }
    }
  }
}

char kind_of(DType dtype) {
  if (dtype == DType::boolean) return 'b';
  return dtype == DType::uint8 ? 'u' : is_integer(dtype) ? 'i' : 'f';
}

}  // namespace

void read_npy(const std::string& path, const Matrix& into) {
  // The size limit allows for the widest elements, and lets a file of another shape get an error about its shape.
  constexpr size_t slack = size_t{256} << 20U;
  const std::string file = read_file(path, into.rows * into.columns * sizeof(double) + slack);
  at_place(path, [&] { read_elements(file, into); });
}

std::string to_npy(const Matrix& matrix) {
  const DType dtype = is_integer(matrix.dtype) || matrix.dtype == DType::fp16 ? matrix.dtype : DType::fp32;
  std::string header = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}, {}), }}", kind_of(dtype),
                                   bytes_of(dtype), matrix.rows, matrix.columns);
  // The format wants the data to start at a multiple of 64 bytes.
  constexpr size_t data_offset = 128;
  header.resize(data_offset - magic.size() - 5, ' ');
  std::string file = fmt::format("{}\1{}{}{}{}\n", magic, '\0', static_cast<char>(header.size() + 1), '\0', header);
  file.resize(data_offset + matrix.rows * matrix.columns * bytes_of(dtype));
  const Matrix stored = packed(reinterpret_cast<std::byte*>(&file[data_offset]), matrix.rows, matrix.columns, dtype);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (dtype == matrix.dtype) std::memcpy(stored.at(row), matrix.at(row), matrix.columns * bytes_of(dtype));
    for (int64_t column = 0; dtype != matrix.dtype && column < matrix.columns; ++column)
      set_value(stored, row, column, value_at(matrix, row, column));
  }
  return file;
}

}  // namespace fusesim::kernels
