#include "fusesim/base/launcher.hpp"

#include <array>
#include <cstdlib>

#include "fusesim/base/error.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {

std::optional<std::pair<int, int>> launched_as() {
  // The environment variables of Open MPI, then those of MPICH and its derivatives.
  constexpr std::array<std::pair<const char*, const char*>, 2> names{
      {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"}}};
  for (const auto& [rank_name, size_name] : names) {
    const char* rank = std::getenv(rank_name);
    const char* size = std::getenv(size_name);
    if (rank == nullptr || size == nullptr) continue;
    const auto count = static_cast<int>(at_place(size_name, [text = size] { return parse_integer(text, 1, 1 << 20); }));
    if (count > 1) return std::pair{static_cast<int>(parse_integer(rank, 0, count - 1)), count};
  }
  return std::nullopt;
}

}  // namespace fusesim
