#include <fmt/core.h>

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {
namespace {

void fit_exchanges(System& system, const Observations& rows) {
  std::map<Mover, Observations> by_mover;
  for (const Observation* row : rows) by_mover[*row->query.op->fitting.mover(row->query)].push_back(row);
  for (const auto& [mover, own] : by_mover) {
    const std::string prefix = fmt::format("transfer.{}.", mover_names.at(static_cast<size_t>(mover)));
    // A few rows across nodes cannot tell the network's rate from its time per step.
    const auto crossing =
        std::ranges::count_if(own, [](const Observation* row) { return row->query.placement.nodes() > 1; });
    const double freedom = crossing < 4 ? design_freedom : 1;
    fit_times(system,
              {{prefix + "startup", nanosecond, millisecond},
               {prefix + "efficiency", 0.01, 1},
               {prefix + "network_step", nanosecond, millisecond},
               {prefix + "network_efficiency", 0.01, 1, freedom},
               {prefix + "sm_efficiency", 0.01, 10},
               {prefix + "row_time", nanosecond, millisecond}},
              own, by_closed_forms(own));
  }
}

}  // namespace

Model exchange_model() {
  constexpr double outlier_factor = 1.6;
  return {.name = "dispatch and combine",
          .splits = {{"token counts", [](const Observation& row) { return std::vector{row.query.sizes.at("tokens")}; }},
                     {"rank counts",
                      [](const Observation& row) { return std::vector<int64_t>{row.query.placement.ranks}; }}},
          .fit = fit_exchanges,
          .compare = compare_closed_form,
          .locate = locate_by_op,
          .size_name = "tokens",
          .outlier_factor = outlier_factor};
}

}  // namespace fusesim
