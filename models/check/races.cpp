#include "fusesim/models/check/races.hpp"

#include <fmt/core.h>

#include <array>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"

namespace fusesim::checking {
namespace {

const char* verb(Races::Use use) { return std::array{"reads", "writes", "adds to"}.at(static_cast<size_t>(use)); }

}  // namespace

Races::Races(Context& context, const Ordering& ordering)
    : context_(context), ordering_(ordering), history_(context.ranks()) {
  for (int rank = 0; rank < context.ranks(); ++rank) {
    for (const Buffer& buffer : context.program(rank).buffers) {
      history_[rank].emplace_back(Rectangle{{0, buffer.rows}, {0, buffer.columns}}, std::vector<Access>{});
    }
  }
}

void Races::access(TaskId id, const Place& place, Use use) {
  const Region& region = place.region;
  // A rank's earlier work wrote its inputs, and may not have ended yet.
  const bool is_input = context_.program(place.rank).buffers[region.buffer].role == Buffer::Role::input;
  if (is_input && !region.empty() && !ordering_.has_begun(place.rank, id)) {
    context_.report(Finding::Kind::unready_read,
                    fmt::format("{} {} {} before that rank is known to have begun", context_.describe(id), verb(use),
                                context_.describe(place)));
  }
  pieces_left_ += pieces_an_access;
  history_[place.rank][region.buffer].change({region.rows, region.columns}, [&](const Rectangle& box, auto& accesses) {
    check_interruption();
    if (--pieces_left_ < 0) fail("{} meets too many pieces to check; use larger boxes", context_.describe(id));
    for (const Access& earlier : accesses) {
      // Reads commute with reads, and atomic additions with each other.
      const bool commute = use == earlier.use && use != Use::write;
      if (commute || ordering_.precedes(earlier.task, id)) continue;
      context_.report(Finding::Kind::race,
                      fmt::format("{} {} {}, and {} {} it; no wait orders them", context_.describe(id), verb(use),
                                  context_.describe(Place{place.rank, {region.buffer, box.rows, box.columns}}),
                                  context_.describe(earlier.task), verb(earlier.use)));
    }
    // Whatever would race with an access that this one supersedes, races with this one too.
    std::erase_if(accesses, [&](const Access& earlier) {
      return use == Use::write || (earlier.use == use && ordering_.precedes(earlier.task, id));
    });
    accesses.push_back({id, use});
  });
}

void Races::require_settled(const Place& place) {
  const Region& region = place.region;
  history_[place.rank][region.buffer].read(
      {region.rows, region.columns}, [&](const Rectangle& box, const auto& accesses) {
        for (const Access& access : accesses) {
          if (access.use == Use::read || ordering_.precedes_end(access.task, place.rank)) continue;
          context_.report(Finding::Kind::race,
                          fmt::format("rank {} can end while {} still {} {}", place.rank,
                                      context_.describe(access.task), verb(access.use),
                                      context_.describe(Place{place.rank, {region.buffer, box.rows, box.columns}})));
        }
      });
}

}  // namespace fusesim::checking
