#include "fusesim/models/own/persistent_kernels.hpp"

#include <cmath>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

/// Products in a row that share their weight are stacked, so a tile may straddle them.
int64_t tiles_of(const std::vector<own::Product>& products, Tile tile) {
  int64_t tiles = 0;
  int64_t rows = 0;
  for (size_t at = 0; at < products.size(); ++at) {
    rows += products[at].out.rows.size();
    if (at + 1 < products.size() && products[at + 1].weight == products[at].weight) continue;
    tiles += divide_up(std::exchange(rows, 0), tile.rows) * divide_up(products[at].out.columns.size(), tile.columns);
  }
  return tiles;
}

/// What stands between two steps of one kernel.
struct Gap {
  bool holds_up = false;  ///< The later tiles cannot begin before something else has happened.
  bool is_seen = false;   ///< Something begins once the earlier tiles are done.

  void add(const own::Step& step, int stream) {
    const auto* follow = std::get_if<own::Follow>(&step.work);
    if (step.stream != stream) {
      is_seen |= follow != nullptr && follow->other == stream;
    } else if (follow != nullptr || std::holds_alternative<own::Wait>(step.work)) {
      holds_up = true;
    } else {
      is_seen = true;
      holds_up |= !std::holds_alternative<own::Signal>(step.work);
    }
  }
};

class PersistentKernel {
 public:
  PersistentKernel(const own::Tiles& first, const System& system, GemmShape whole, GemmTypes types) : whole_(whole) {
    const Device& device = system.device;
    sms_ = device.sms - device.sms_held_by(first.spare_sms);
    if (sms_ < 1 && device.tiles)
      fail("a kernel that spares {} SMs has none of the {} of {} left", first.spare_sms, device.sms, system.name);
    sms_ = std::max(sms_, 1);
    whole_.k = first.products.front().input.columns.size();
    // A device without tiles can stop after any row.
    tile_ = !first.tile.empty() ? parse_own_tile(first.tile)
            : device.tiles      ? tuned_tile(system, whole_, types, sms_)
                                : Tile{1, 256};
  }

  /// The wave that two steps share goes to the earlier one, so that its results are there, or to the later one, which
  /// must wait for its operands. If both hold, the later step begins a wave of its own.
  void add(size_t place, const own::Tiles& step, Gap gap) {
    int64_t first = parts_.empty() ? 0 : parts_.back().tiles.end;
    const int64_t first_wave = gap.holds_up && !gap.is_seen ? first / sms_ : divide_up(first, sms_);
    if (gap.holds_up && gap.is_seen) first = first_wave * sms_;
    parts_.push_back({place, &step.products, {first, first + tiles_of(step.products, tile_)}, first_wave});
    for (const own::Product& product : step.products) band_rows_ = std::max(band_rows_, product.out.rows.size());
  }

  void write_to(std::map<size_t, TimedTiles>& all) const {
    const int64_t band_rows = std::min(std::max(band_rows_, tile_.rows), std::max<int64_t>(whole_.m, 1));
    int64_t done = 0;
    for (size_t at = 0; at < parts_.size(); ++at) {
      const int64_t end = at + 1 < parts_.size() ? parts_[at + 1].first_wave : divide_up(parts_[at].tiles.end, sms_);
      const Range waves{done, std::max(done, end)};
      done = waves.end;
      all[parts_[at].place] = {{tile_, waves.size(), sms_, band_rows, /*persistent=*/true},
                               work_of(waves),
                               whole_,
                               waves.begin == 0 && !waves.empty()};
    }
  }

 private:
  struct Part {
    size_t place = 0;
    const std::vector<own::Product>* products = nullptr;
    Range tiles;
    int64_t first_wave = 0;
  };

  /// A product's columns stand for its tiles by share.
  std::vector<own::Product> work_of(Range waves) const {
    const Range tiles{waves.begin * sms_, waves.end * sms_};
    std::vector<own::Product> work;
    const auto first =
        std::ranges::partition_point(parts_, [&](const Part& part) { return part.tiles.end <= tiles.begin; });
    for (auto part = first; part != parts_.end() && part->tiles.begin < tiles.end; ++part) {
      const Range some = tiles.overlap(part->tiles).shifted(-part->tiles.begin);
      if (some.empty()) continue;
      for (const auto& [input, weight, out] : *part->products) {
        const double columns_a_tile = real(out.columns.size()) / real(part->tiles.size());
        const Range columns{std::llround(real(some.begin) * columns_a_tile),
                            std::llround(real(some.end) * columns_a_tile)};
        work.push_back({input, weight.with_rows(columns.shifted(weight.rows.begin)),
                        out.with_columns(columns.shifted(out.columns.begin))});
      }
    }
    return work;
  }

  GemmShape whole_;
  Tile tile_;
  int sms_ = 1;
  int64_t band_rows_ = 1;
  std::vector<Part> parts_;
};

/// The SMs that a step cannot do without. The library takes at least one for a collective.
int sms_needed_by(const own::Step& step) {
  return std::visit(
      [&]<typename Work>(const Work& work) {
        if constexpr (requires { work.algorithm; }) return step.in_kernel ? work.sms : std::max(work.sms, 1);
        if constexpr (std::is_same_v<Work, own::Copy>) return work.sms;
        return 0;
      },
      step.work);
}

bool holds_up(const own::Step& step) {
  return std::holds_alternative<own::Wait>(step.work) || std::holds_alternative<own::Follow>(step.work);
}

/// A persistent kernel that waits between its tiles. Its places are among the rank's steps.
struct WaitingKernel {
  size_t launch = 0;
  size_t last_wait = 0;
  int spare_sms = 0;
};

std::vector<WaitingKernel> waiting_kernels(const std::vector<own::Step>& steps, int stream) {
  std::vector<WaitingKernel> kernels;
  size_t last_wait = 0;
  for (size_t place = 0; place < steps.size(); ++place) {
    const own::Step& step = steps[place];
    if (step.stream != stream) continue;
    if (holds_up(step)) last_wait = place;
    const auto* tiles = std::get_if<own::Tiles>(&step.work);
    if (tiles != nullptr && !step.in_kernel) kernels.push_back({place, 0, tiles->spare_sms});
    if (tiles != nullptr && !kernels.empty()) kernels.back().last_wait = last_wait;
  }
  std::erase_if(kernels, [](const WaitingKernel& kernel) { return kernel.last_wait <= kernel.launch; });
  return kernels;
}

/// A step may not run beside the kernel's waits if the kernel's launch waits after it, or if it waits after them.
bool runs_beside(const std::vector<own::Step>& steps, size_t place, const WaitingKernel& kernel) {
  const auto waits_between = [&](size_t first, size_t end, int stream) {
    return first < end &&
           std::ranges::any_of(std::span(steps).subspan(first + 1, end - first - 1),
                               [&](const own::Step& step) { return step.stream == stream && holds_up(step); });
  };
  return !waits_between(place, kernel.launch, steps[kernel.launch].stream) &&
         !waits_between(kernel.last_wait, place, steps[place].stream);
}

}  // namespace

bool is_launched(const own::Step& step) {
  return !step.in_kernel && !std::holds_alternative<own::Wait>(step.work) &&
         !std::holds_alternative<own::Signal>(step.work) && !std::holds_alternative<own::Follow>(step.work);
}

void require_spare_sms(const std::vector<own::Step>& steps, int rank) {
  for (int stream = 0; stream < own::most_streams; ++stream) {
    for (const WaitingKernel& kernel : waiting_kernels(steps, stream)) {
      for (size_t place = 0; place < steps.size(); ++place) {
        const own::Step& step = steps[place];
        if (step.stream == stream || sms_needed_by(step) <= kernel.spare_sms || !runs_beside(steps, place, kernel))
          continue;
        throw CheckFailed(fmt::format(
            "on rank {}, the kernel on stream {} waits while it spares {} SMs, and stream {} needs {}, so a GPU "
            "could hang; raise spare_sms",
            rank, stream, kernel.spare_sms, step.stream, sms_needed_by(step)));
      }
    }
  }
}

std::map<size_t, TimedTiles> time_tiles(const std::vector<own::Step>& steps, const System& system, GemmShape whole,
                                        GemmTypes types) {
  std::map<size_t, TimedTiles> all;
  for (int stream = 0; stream < own::most_streams; ++stream) {
    std::vector<PersistentKernel> kernels;
    Gap gap;
    for (size_t place = 0; place < steps.size(); ++place) {
      const own::Step& step = steps[place];
      const auto* tiles = std::get_if<own::Tiles>(&step.work);
      if (tiles == nullptr || step.stream != stream) {
        gap.add(step, stream);
        continue;
      }
      if (!step.in_kernel || kernels.empty()) kernels.emplace_back(*tiles, system, whole, types);
      kernels.back().add(place, *tiles, std::exchange(gap, {}));
    }
    for (const PersistentKernel& kernel : kernels) kernel.write_to(all);
  }
  return all;
}

Tile parse_own_tile(const std::string& text) {
  constexpr int64_t largest_side = 65536;
  return at_place("tile", [&] { return parse_sides(text, largest_side); });
}

}  // namespace fusesim
