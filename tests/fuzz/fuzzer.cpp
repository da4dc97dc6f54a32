// libFuzzer's entry, for the reader that $FUSESIM_READER names. scripts/fuzz runs it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <random>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/tests/fuzz/readers.hpp"
#include "fusesim/traces/read/sqlite_file.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

/// Half of the mutations replace a number by an edge value. That keeps the syntax, which mutating bytes seldom does.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const std::vector<std::string> edges = fusesim::split(
      "0 1 2 3 7 -1 0.5 64 1000 65536 131072 2147483647 2147483648 4294967296 9007199254740993 9223372036854775807 "
      "-9223372036854775808 18446744073709551615 1e15 1e18 1e308 1e-308 -1e18 nan null [] {}",
      " ");
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  if (fusesim::is_sqlite(text)) {
    // A database's pages must stay in their places.
    const size_t at = random() % size;
    const size_t part = std::min<size_t>(size - at, 32);
    LLVMFuzzerMutate(data + at, part, part);
    return size;
  }
  const size_t begin = text.find_first_of("0123456789", random() % (size + 1));
  if (random() % 2 == 0 || begin == std::string::npos) return LLVMFuzzerMutate(data, size, most);
  text.replace(begin, text.find_first_not_of("0123456789.", begin) - begin, edges[random() % edges.size()]);
  return text.copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("FUSESIM_READER");
  static const auto& reader = fusesim::test::file_readers().at(name != nullptr ? name : "");
  static const int file = memfd_create("input", MFD_CLOEXEC);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    reader(fmt::format("/proc/self/fd/{}", file));
  } catch (const fusesim::Error&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
