// libFuzzer's entry, for the reader that $FUSESIM_READER names. scripts/fuzz runs it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "fusesim/base/error.hpp"
#include "fusesim/tests/fuzz/readers.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's.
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
