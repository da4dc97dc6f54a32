#include "fusesim/calibration/fit/overlap_model.hpp"

#include <cmath>

#include "fusesim/base/parallel.hpp"
#include "fusesim/calibration/fit/anchor_fit.hpp"
#include "fusesim/calibration/fit/least_squares.hpp"
#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

/// Sources differ by 10 to 20% on the same serial time and far less on a speed-up, so a time counts for less.
constexpr double weight_of_time = 0.2;
/// Every source weighs the same, so more rows from one source only slow the fit down.
constexpr size_t most_rows_a_source = 16;

const std::vector<FreeFigure>& mechanisms() {
  // The ranges are those of published microbenchmarks, where there are any.
  static const std::vector<FreeFigure> figures{
      {"overlap.barrier", 3e-6, 9e-6, 0.15},
      {"overlap.skew", 1e-6, 50e-6},
      {"transfer.copy_engine.startup", 1.5e-6, 4e-6, 0.3},
      {"transfer.tma.network_step", 2e-6, 50e-6, 0.5},
      {"host.fused_call", 10e-6, 500e-6, 0.5},
      {"overlap.fixed_tile_slowdown", 0.97, 1.22, 0.1},
      {"overlap.reread_efficiency", 0.4, 1, 0.5},
      {"overlap.kernel_interference", 0.01, 5},
      {"overlap.transfer_interference", 0.01, 2},
      {"overlap.transfer_power", 0.1, 20, 0.5},
  };
  return figures;
}

Observation moved(Observation row, const System& fitted, std::vector<KernelAnchor> anchors = {}) {
  return with_figures(std::move(row), mechanisms(), fitted, std::move(anchors));
}

Observations some_of_each_source(const Observations& rows) {
  std::map<std::string, Observations> by_source;
  for (const Observation* row : rows) by_source[row->source].push_back(row);
  Observations kept;
  for (const auto& [source, own] : by_source)
    std::ranges::copy(sample_of(own, by_source.size() > 1 ? most_rows_a_source : 4 * most_rows_a_source),
                      std::back_inserter(kept));
  return kept;
}

void fit_mechanisms(System& system, const Observations& all, engine::Worker& worker) {
  const Observations rows = some_of_each_source(all);
  const std::vector<double> by_source = source_weights(rows);
  std::vector<double> weights;
  // The skew is the only mechanism that affects `serial`, so `serial` is simulated only once.
  std::vector<Seconds> serial_less_skew(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    weights.push_back(by_source[index] * weight_of_time);
    if (!rows[index]->serial) continue;
    weights.push_back(by_source[index]);
    System in_step = system;
    in_step.overlap.skew = {};
    serial_less_skew[index] = predict_serial(moved(*rows[index], in_step).query, worker).first;
  }
  const Residuals residuals = [&](const System& trial) {
    // Copying a system takes as long as simulating a row, so the rows of one machine share the copy.
    std::map<const System*, std::shared_ptr<const System>> machines;
    for (const Observation* row : rows) {
      std::shared_ptr<const System>& machine = machines[row->query.plain_system.get()];
      if (!machine) machine = moved(*row, trial).query.plain_system;
    }
    std::vector<Seconds> times(rows.size());
    for_each_on_cores(rows.size(), nullptr, [&](size_t index) {
      Query query = rows[index]->query;
      query.plain_system = machines.at(query.plain_system.get());
      query = with_settings(query, query.settings);
      times[index] = predict_time(query, *query.schedule, worker);
    });
    std::vector<double> errors;
    for (size_t index = 0; index < rows.size(); ++index) {
      const Observation& row = *rows[index];
      errors.push_back(std::log(times[index] / row.time));
      if (row.serial)
        errors.push_back(std::log((serial_less_skew[index] + trial.overlap.skew) / *row.serial) - errors.back());
    }
    return errors;
  };
  fit_figures(system, mechanisms(), residuals, weights);
}

/// Fits anchors for the fused kernels. A model's step is not a kernel, and an op on one rank has nothing to fuse.
void anchor_kernels(System& system, const Observations& rows, engine::Worker& worker) {
  std::vector<Observation> fused;
  for (const Observation* row : rows) {
    const Query& query = row->query;
    if (query.op->schedules.size() > 1 && query.placement.ranks > 1 && !query.op->embeds_ops())
      fused.push_back(moved(*row, system));
  }
  fit_kernel_anchors(system, fused, worker);
}

}  // namespace

Model overlap_model(FusedRows whose, engine::Worker& worker) {
  return {.name = "overlap",
          .splits = splits_for(whose),
          .fit =
              [whose, &worker](System& system, const Observations& rows) {
                // A few rows of one kernel say nothing of what all kernels share.
                if (!whose.are_own || rows.size() >= fewest_rows_for_a_spread) fit_mechanisms(system, rows, worker);
                if (whose.are_own) anchor_kernels(system, rows, worker);
              },
          .compare =
              [whose, &worker](const System& system, const Observation& row) {
                return compare(moved(row, system, (whose.are_own ? system : *row.query.system).kernel_anchors), worker);
              },
          .locate =
              [](const Observation& row) {
                return Locus{row.query.op->name, row.query.op->name + " " + row.query.schedule->name,
                             static_cast<double>(row.query.shape().m)};
              },
          .size_name = "M"};
}

bool pays_handovers(const Query& query) {
  return query.eager && query.system->host_handover > Seconds{} && query.schedule != nullptr &&
         query.schedule->name == "chunked";
}

Model handover_model(engine::Worker& worker) {
  const auto on = [](const System& system, Observation row) {
    row.query.plain_system = std::make_shared<System>(system);
    row.query = with_settings(row.query, row.query.settings);
    return row;
  };
  Model model = overlap_model({}, worker);
  model.name = "eager chunks";
  model.splits.resize(1);
  model.fit = [on, &worker](System& system, const Observations& rows) {
    fit_times(system, {{"host.handover", nanosecond, 10 * millisecond, anywhere}}, rows,
              [&](const System& trial, const Query& query) {
                return predict_time(on(trial, {query}).query, *query.schedule, worker);
              });
  };
  model.compare = [on, &worker](const System& system, const Observation& row) {
    return compare(on(system, row), worker);
  };
  // The handover cost hides all other costs, so these rows say nothing about the same chunks launched from a graph.
  model.is_evidence = false;
  return model;
}

Model composite_model(FusedRows whose, const Observations& rows, const System& start, const Observations& overlap_rows,
                      engine::Worker& worker) {
  Model model = overlap_model(whose, worker);
  model.name = "composite ops";
  model.fit = [=, &worker](System& system, const Observations& some) {
    if (whose.are_own) return anchor_kernels(system, some, worker);
    const auto has = [](const Observations& among, const Observation* row) {
      return std::ranges::count(among, row->source, &Observation::source) > 0;
    };
    Observations kept = overlap_rows;
    if (std::erase_if(kept, [&](const Observation* row) { return has(rows, row) && !has(some, row); }) == 0) return;
    copy_figures(mechanisms(), start, system);
    fit_mechanisms(system, kept, worker);
  };
  model.locate = [](const Observation& row) {
    const Query& query = row.query;
    return Locus{query.op->name, query.op->name + " " + (query.schedule != nullptr ? query.schedule->name : "serial"),
                 static_cast<double>(query.sizes.at(query.op->sizes.front()))};
  };
  model.size_name = "tokens";
  return model;
}

}  // namespace fusesim
