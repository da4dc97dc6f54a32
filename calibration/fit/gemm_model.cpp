#include <fmt/core.h>

#include <cmath>

#include "fusesim/calibration/fit/correction_fit.hpp"
#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {
namespace {

/// The tile model's ten figures need far fewer rows than a table has, and the two peaks need fewer still.
constexpr size_t rows_for_the_tile_model = 1500;
constexpr size_t rows_for_the_peaks = 200;

Seconds gemm_time(const System& system, const Query& query) {
  return gemm_cost(system, query.shape(), query.gemm_types()).total();
}

std::vector<FreeFigure> tile_figures(DType family) {
  const std::string prefix = "gemm." + name_of(family) + ".";
  std::vector<FreeFigure> figures{{prefix + "startup", nanosecond, millisecond},
                                  {prefix + "efficiency", 0.01, 1},
                                  {prefix + "memory_efficiency", 0.05, 1},
                                  {prefix + "feed_cost", 0.1, 1000, design_freedom},
                                  {prefix + "store_cost", 0.1, 10000, design_freedom},
                                  {prefix + "tile_latency", nanosecond, millisecond},
                                  {prefix + "split_latency", nanosecond, millisecond},
                                  {prefix + "tail_weight", 0.01, 1},
                                  {prefix + "blend", 1, 16, design_freedom}};
  if (size_of(family) <= 1) figures.push_back({prefix + "input_passes", 0.01, 30});
  return figures;
}

/// The base with other peak FLOP and memory rates, if different clocks alone explain the rows.
std::optional<System> with_other_peaks(System system, const Observations& rows, double error_of_full_fit) {
  if (rows.size() < 2 * fewest_rows_for_a_plain_cause) return std::nullopt;
  std::vector<FreeFigure> peaks{{"device.flops", 1e6, 1e18, anywhere}};
  if (system.device.memory_bandwidth != unlimited) peaks.push_back({"device.memory_bandwidth", 1e6, 1e15, anywhere});
  fit_times(system, peaks, rows, gemm_time);
  const double error = mean_error(system, rows, gemm_time);
  return is_plain_cause(error, error_of_full_fit) ? std::optional(std::move(system)) : std::nullopt;
}

void fit_gemm(System& system, const Observations& observations, DType family, bool may_move_peaks) {
  const System base = system;
  std::vector<FreeFigure> figures = tile_figures(family);
  // Long GEMMs run slower than short ones, because the power limit lowers the clock.
  if (may_move_peaks && system.device.peak_power > 0)
    figures.push_back(
        {"device.peak_power", system.device.peak_power / 2, system.device.peak_power * 2, design_freedom});
  if (may_move_peaks && system.device.kept_bytes > 0)
    figures.push_back({"device.kept_bytes", system.device.kept_bytes / 4, system.device.kept_bytes * 4});
  fit_times(system, figures, sample_of(observations, rows_for_the_tile_model), gemm_time);
  if (may_move_peaks) {
    const Observations few = sample_of(observations, rows_for_the_peaks);
    if (auto plain = with_other_peaks(base, few, mean_error(system, few, gemm_time))) system = std::move(*plain);
  }

  std::vector<Miss> misses;
  for (const Observation* row : observations) {
    const auto [m, n, k] = row->query.shape();
    misses.push_back({{static_cast<double>(m), static_cast<double>(n), static_cast<double>(k)},
                      std::log(row->time / gemm_time(system, row->query))});
  }
  refine_correction(system, gemm_correction_key(family), misses, std::array{0.03, 0.1, 0.1});
}

}  // namespace

Model gemm_model(DType family, bool may_move_peaks) {
  // Real libraries have 2x cliffs between neighbouring shapes.
  constexpr double outlier_factor = 4;
  return {.name = "gemm " + name_of(family),
          .splits = {{"(N, K) families",
                      [](const Observation& row) {
                        return std::vector{row.query.shape().n, row.query.shape().k};
                      }}},
          .fit = [=](System& system, const Observations& rows) { fit_gemm(system, rows, family, may_move_peaks); },
          .compare =
              [](const System& system, const Observation& row) {
                return Comparison{row.source, gemm_time(system, row.query), row.time};
              },
          .locate =
              [family](const Observation& row) {
                const auto [m, n, k] = row.query.shape();
                return Locus{"gemm " + name_of(family), fmt::format("N {} x K {}", n, k), static_cast<double>(m)};
              },
          .size_name = "M",
          .outlier_factor = outlier_factor};
}

}  // namespace fusesim
