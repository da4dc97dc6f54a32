#include "fusesim/calibration/calibrate.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/calibration/fit/cross_validation.hpp"
#include "fusesim/calibration/fit/machine.hpp"
#include "fusesim/calibration/fit/overlap_model.hpp"
#include "fusesim/calibration/fit/probe_fit.hpp"
#include "fusesim/calibration/fit/serving_model.hpp"
#include "fusesim/calibration/fit/source_spreads.hpp"
#include "fusesim/calibration/fit/training_model.hpp"
#include "fusesim/calibration/health/pair_check.hpp"
#include "fusesim/calibration/health/run_check.hpp"
#include "fusesim/calibration/trace_rows.hpp"
#include "fusesim/models/system/coverage.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/part_anchors.hpp"

namespace fusesim {
namespace {

constexpr size_t most_causes_in_an_error = 8;
/// A file whose median error is above this was probably measured on a different machine.
constexpr double poor_fit = 0.2;

constexpr size_t fewest_sources_for_a_spread = 3;

/// The catalog's name for the system that is being fitted. No input file can use this name.
constexpr const char* own_system = "<the system being calibrated>";

/// Marks the rows that were measured on the user's machine. If the tables name one system, that is the user's, whatever
/// they call it. If they name several, the request's name or else the base's picks one.
void mark_own_rows(std::vector<MeasurementFile>& files, const CalibrationRequest& request, const System& base) {
  std::set<std::string> systems;
  for (const MeasurementFile& file : files) {
    for (const Measurement& row : file.rows) {
      if (row.flags.contains("system")) systems.insert(canonical_name(row.flags.at("system")));
    }
  }
  const std::string name = canonical_name(systems.contains(canonical_name(request.name)) ? request.name : base.name);
  for (MeasurementFile& file : files) {
    for (Measurement& row : file.rows) {
      std::string& system = row.flags["system"];
      if (systems.size() <= 1 || system.empty() || canonical_name(system) == name) system = own_system;
    }
  }
}

enum class Subject : uint8_t { gemm, collective, kernels, exchange, handover, overlap, composite, training, serving };

Subject subject_of(const Query& query) {
  if (query.op->step_of) return Subject::serving;
  const Parts parts = query.op->parts(query);
  if (!parts.is_composite())
    return !parts.collective ? Subject::gemm : parts.gemm ? Subject::overlap : Subject::collective;
  if (query.op->traits(query).is_training) return Subject::training;
  const Fitting& fitting = query.op->fitting;
  if (!query.settings.empty() || query.eager || query.straggler) return Subject::composite;
  if (fitting.group && fitting.group(query)) return Subject::kernels;
  return fitting.mover && fitting.mover(query) ? Subject::exchange : Subject::composite;
}

/// The FLOPs of a row that times a GEMM or another kernel on one device; 0 for any other row.
double flops_of(const Query& query) {
  if (const auto gemm = query.op->parts(query).gemm) return gemm->flops();
  return subject_of(query) == Subject::kernels ? query.op->fitting.flops(query) : 0;
}

/// The reason why a row cannot be used in a fit, if there is one.
std::optional<std::string> objection(const Measurement& row, const Query& query) {
  const Parts parts = query.op->parts(query);
  if (row.time <= Seconds{} || row.serial == Seconds{}) return "a time of zero";
  if (query.op->step_of) return std::nullopt;
  if (parts.collective && query.placement.ranks == 1) return "one rank communicates nothing";
  if (is_nominal(*query.system, "device.flops") &&
      row.time.count() * query.system->device.peak(query.dtype) < flops_of(query)) {
    return "faster than the device's peak; check the unit, or --set device.flops";
  }
  if (subject_of(query) >= Subject::composite) {
    return query.schedule != nullptr || query.has_one_schedule() ? std::nullopt
                                                                 : std::optional("the row must name its schedule");
  }
  if (parts.gemm && parts.collective) {
    const bool overlaps = query.schedule != nullptr && query.schedule != &query.op->schedules.front();
    return overlaps ? std::nullopt : std::optional("a fused op needs a schedule other than serial");
  }
  if (row.flags.at("system") != own_system) return "of another system than the one that --name or --base names";
  if (query.eager || !query.settings.empty())
    return "GEMMs and collectives are fitted only without `set` and eager launches";
  if (query.straggler || query.tile || !query.op->traits(query).is_plain_call)
    return "only plain calls are fitted: no straggler, groups, tiles or extra copies";
  if (!parts.collective) return std::nullopt;
  if (parts.collective->bytes == 0) return "a message of no bytes";
  if (is_nominal(*query.system, "device.memory_bandwidth") &&
      parts.collective->bytes / 2 > row.time.count() * query.system->device.memory_bandwidth) {
    return "faster than the device's memory; check the unit";
  }
  return obstacle(*query.system, *parts.collective, query.algorithm);
}

/// Raises a peak FLOP rate that no datasheet gives to a little above the fastest measured GEMM.
void fit_peak(System& system, const std::map<DType, Observations>& gemms) {
  constexpr double headroom = 1.1;
  if (gemms.empty() || is_nominal(system, "device.flops")) return;
  double needed = 0;
  for (const auto& [family, rows] : gemms) {
    for (const Observation* row : rows) {
      needed = std::max(needed, row->query.shape().flops() / row->time.count() / system.device.peak(row->query.dtype));
    }
  }
  // A few small GEMMs say nothing of the peak, so it is never lowered.
  if (needed * headroom <= 1) return;
  system.device.flops *= needed * headroom;
  system.basis["device.flops"] = Basis::measured;
}

class Calibrator {
 public:
  Calibrator(const CalibrationRequest& request, Catalog& catalog, engine::Worker& worker)
      : request_(request), catalog_(catalog), worker_(worker), system_(result_.system) {}

  Calibration run() {
    read_files();
    sort_rows();
    check_runs(rows_[Subject::collective], files_, yardstick(), copy_share_, result_.health);
    if (observations_.empty() && !has_probes_) {
      // A defect may be the very reason why no row is left, and then the verdict is the result.
      if (result_.health.is_healthy()) fail_for_want_of_rows();
      result_.health.notes.push_back(
          fmt::format("No row is left to fit, so the system file has the figures of {}.", result_.base.name));
    }
    fit_peak(system_, gemms_);
    for (const auto& [family, rows] : gemms_) fit(gemm_model(family, family == gemms_.begin()->first), rows);
    fit(collective_model(), rows_[Subject::collective]);
    fit_kernels();
    fit(exchange_model(), rows_[Subject::exchange]);
    fit(handover_model(worker_), rows_[Subject::handover]);
    drop_stale_anchors();
    fit_fused_ops();
    settle_coverage(system_);

    report_files();
    report_changes();
    result_.next = next_benchmarks(system_);
    return std::move(result_);
  }

 private:
  void say(const std::string& step) const {
    if (request_.progress) request_.progress(step);
  }

  /// Fused ops are built from the other models' parts, so their queries are parsed again on the system fitted so far.
  const Observations& read_again(Subject subject) {
    catalog_.define(own_system, system_);
    for (const auto& [observation, row] : fused_) observation->query = row->query(catalog_);
    return rows_[subject];
  }

  FusedRows whose(Subject subject) {
    std::set<std::string> all_sources;
    bool are_on_own_system = true;
    for (const auto& [observation, row] : fused_) {
      all_sources.insert(row->source);
      are_on_own_system &= row->flags.at("system") == own_system;
    }
    std::set<std::string> subject_sources;
    for (const Observation* row : rows_[subject]) {
      if (!row->query.op->embeds_ops() || subject >= Subject::training) subject_sources.insert(row->source);
    }
    return {are_on_own_system && all_sources.size() == 1, subject_sources.size() >= fewest_sources_for_a_spread};
  }

  /// Fits the kernel groups in order of dtype, then by their first figure's place in `all_figures`.
  void fit_kernels() {
    std::map<std::pair<size_t, const Figure*>, std::pair<FitGroup, const Observations*>> ordered;
    for (const auto& [name, rows] : kernels_) {
      const Query& first = rows.front()->query;
      const FitGroup group = *first.op->fitting.group(first);
      const size_t dtype = group.dtype ? static_cast<size_t>(*group.dtype) : all_dtypes.size();
      ordered[{dtype, &find_figure(group.figures.front().key)}] = {group, &rows};
    }
    for (const auto& [place, each] : ordered) fit(kernel_model(each.first), *each.second);
  }

  void fit_fused_ops() {
    const System start = system_;
    const Observations& overlap = read_again(Subject::overlap);
    fit(overlap_model(whose(Subject::overlap), worker_), overlap);
    const Observations& composite = read_again(Subject::composite);
    fit(composite_model(whose(Subject::composite), composite, start, overlap, worker_), composite);
    fit(training_model(whose(Subject::training), worker_), read_again(Subject::training));
    fit(serving_model(whose(Subject::serving), worker_), read_again(Subject::serving));
  }

  void start_from_base() {
    if (files_.empty()) fail_for_want_of_rows();
    system_ = result_.base = base_for(files_, request_.base, request_.settings, catalog_);
    for (const MeasurementFile& file : files_)
      at_place(file.path, [&] { require_kind_of_device(system_, file.device); });
    if (system_.name != request_.name) {
      system_.description = "Calibrated from " + system_.name;
      if (system_.calibrated_from.empty()) system_.calibrated_from = system_.name;
    }
    system_.name = request_.name;
    system_.exact = false;
  }

  [[noreturn]] void fail_for_want_of_rows() {
    report_files();
    result_.warnings.resize(std::min<size_t>(result_.warnings.size(), most_causes_in_an_error));
    fail("no row can be fitted on: {}", join(result_.warnings, "; "));
  }

  /// An anchor is a kernel's measured time relative to the model's, so it goes stale when the model's figures change.
  void drop_stale_anchors() {
    if (system_.kernel_anchors.empty() || (result_.models.empty() && !has_probes_ && request_.settings.empty())) return;
    if (!anchored_phases(system_).empty())
      result_.warnings.emplace_back(
          "the base's steps are no longer scaled to their profiles, since its figures have changed; run predict model "
          "--profile on the new system");
    const bool had_fused_kernels = !std::ranges::all_of(system_.kernel_anchors, is_of_a_part);
    system_.kernel_anchors.clear();
    if (had_fused_kernels && fused_.empty())
      result_.warnings.emplace_back(
          "the base's kernels are no longer anchored, since its figures have changed; add their timings to these "
          "files");
  }

  bool is_set(std::string_view key) const {
    return std::ranges::any_of(request_.settings,
                               [&](const std::string& setting) { return canonical_name(setting).starts_with(key); });
  }

  /// The base, with nodes of the size that the files show.
  Yardstick yardstick() const {
    const bool is_built_in = request_.base.empty() || std::ranges::count(Catalog::names(), request_.base) > 0;
    Yardstick yardstick{result_.base, !is_built_in || is_set("network.bandwidth")};
    yardstick.system.link.ranks = system_.link.ranks;
    yardstick.system.host_ranks = system_.host_ranks;
    return yardstick;
  }

  void read_files() {
    result_.warnings = read_inputs_and_traces(request_.inputs, request_.hints, [&](MeasurementFile file) {
      file.require_measured();
      say(fmt::format("read {}: {} rows", printable(file.path), file.size()));
      result_.files.push_back(
          {file.path, join(std::vector(file.formats.begin(), file.formats.end())), file.size(), file.size()});
      files_.push_back(std::move(file));
    });
    start_from_base();
    mark_own_rows(files_, request_, result_.base);
    copy_share_ = check_pairs(files_, yardstick(), result_.health);
    std::vector<Measurement> probes;
    for (const MeasurementFile& file : files_) probes.insert(probes.end(), file.probes.begin(), file.probes.end());
    std::ranges::move(fit_probes(system_, probes), std::back_inserter(result_.warnings));
    has_probes_ = !probes.empty();
    settle_nodes(files_, system_,
                 is_set("link.ranks") || std::ranges::count(probes, "pair-lanes", &Measurement::op) > 0);
    catalog_.define(own_system, system_);
  }

  /// A row that the base cannot run is an error if the user named its file, and is set aside if the file was found in a
  /// folder.
  std::optional<Query> usable_query(const Measurement& row, MeasurementFile& file) {
    try {
      Query query = parse_query(row.op, row.flags, catalog_);
      const auto cause = objection(row, query);
      if (!cause) return query;
      file.set_aside(*cause, row.place);
    } catch (const Error& error) {
      if (std::ranges::count(request_.inputs, file.path) > 0) fail("{}: {}", row.place, error.what());
      file.set_aside(error.what(), row.place);
    }
    return std::nullopt;
  }

  /// The rows that are fitted together with this one.
  Observations& rows_like(const Query& query, Subject subject) {
    if (subject == Subject::gemm) return gemms_[gemm_family(query.dtype)];
    return subject == Subject::kernels ? kernels_[query.op->fitting.group(query)->name] : rows_[subject];
  }

  void sort_rows() {
    for (size_t file = 0; file < files_.size(); ++file) {
      for (const Measurement& row : files_[file].rows) {
        std::optional<Query> query = usable_query(row, files_[file]);
        if (!query) continue;
        Subject subject = subject_of(*query);
        if (subject == Subject::overlap && row.flags.at("system") == own_system && pays_handovers(*query))
          subject = Subject::handover;
        Observation& observation = observations_.emplace_back(Observation{
            std::move(*query), row.time, row.serial, row.source, row.place, file, row.first_token, row.run});
        rows_like(observation.query, subject).push_back(&observation);
        if (subject >= Subject::overlap) fused_.emplace_back(&observation, &row);
      }
    }
  }

  void fit(const Model& model, const Observations& rows) {
    if (rows.empty()) return;
    say(fmt::format("fitting {} on {} rows", model.name, rows.size()));
    // A fit with rows left out is several fits.
    constexpr size_t fits_a_split = 4;
    WorkCount count(2 + fits_a_split * model.splits.size());
    count.begin_part(1);
    const System start = system_;
    const std::vector<bool> outliers = fit_without_outliers(model, system_, rows);
    ModelReport report{.name = model.name, .size_name = model.size_name, .has_curves = model.outlier_factor > 0};
    std::array<std::vector<Comparison>, 2> left_out;
    for (size_t index = 0; index < model.splits.size(); ++index) {
      const Split& split = model.splits[index];
      count.begin_part(fits_a_split);
      say(fmt::format("  again with {} left out", split.name));
      left_out.at(index) = cross_validate(model, split, start, rows, outliers);
    }
    count.begin_part(1);
    if (model.is_evidence) record_coverage(system_, rows, left_out[0], left_out[1]);
    if (model.splits.front().name == sources_split) record_source_spreads(system_, rows, left_out[0]);
    for (size_t index = 0; index < model.splits.size(); ++index) {
      if (!left_out.at(index).empty()) report.left_out[model.splits[index].name] = scores_of(left_out.at(index));
    }

    std::vector<Comparison> before;
    std::vector<Comparison> after;
    for (size_t index = 0; index < rows.size(); ++index) {
      const Observation& row = *rows[index];
      before.push_back(model.compare(start, row));
      after.push_back(model.compare(system_, row));
      report.rows.push_back({model.locate(row), row.file, outliers[index], before.back(), after.back()});
      if (!left_out[0].empty()) report.rows.back().left_out = left_out[0][index];
      if (outliers[index])
        files_[row.file].set_aside("an outlier, far off both the fit and the rows beside it", row.place);
    }
    report.before = scores_of(before);
    report.after = scores_of(after);
    result_.models.push_back(std::move(report));
  }

  void report_files() {
    std::vector<std::vector<Comparison>> left_out(files_.size());
    for (const ModelReport& model : result_.models) {
      for (const FittedRow& row : model.rows) {
        if (row.left_out) left_out[row.file].push_back(*row.left_out);
      }
    }
    for (size_t index = 0; index < files_.size(); ++index) {
      FileReport& report = result_.files[index];
      for (const auto& [cause, aside] : files_[index].unused) report.used -= aside.rows;
      std::ranges::move(files_[index].warnings(), std::back_inserter(result_.warnings));
      if (left_out[index].empty()) continue;
      const Errors errors = score(left_out[index]).time;
      report.left_out = errors;
      if (errors.median <= poor_fit) continue;
      result_.warnings.push_back(
          fmt::format("{}: half of its rows are more than {:.0f}% off. Is it of the same machines and network as the "
                      "rest and the base?",
                      printable(report.path), 100 * errors.median));
    }
  }

  void report_changes() {
    for (const Figure& figure : all_figures()) {
      const double before = figure.get(result_.base);
      const double after = figure.get(system_);
      if (figure.format(before) == figure.format(after)) continue;
      const bool has_factor = figure.choices.empty() && std::isfinite(after / before) && after / before > 0;
      result_.changes.push_back({figure.key, figure.format(before), figure.format(after),
                                 has_factor ? std::optional(after / before) : std::nullopt});
    }
    for (const KernelAnchor& anchor : system_.kernel_anchors) {
      if (std::ranges::count(result_.base.kernel_anchors, anchor) > 0) continue;
      result_.changes.push_back({anchor.op + " " + anchor.schedule, "the model's time",
                                 fmt::format("{:.3f} x that {:+.1f}us", anchor.factor, in_microseconds(anchor.fixed))});
    }
    warn_of_wires();
  }

  void warn_of_wires() {
    const Figure& link = find_figure("link.bandwidth");
    if (is_nominal(result_.base, link.key) && system_.link.bandwidth > 1.15 * result_.base.link.bandwidth) {
      result_.warnings.push_back(
          fmt::format("the link came out at {}, where the base has {}; check the base, and the ranks of each file",
                      link.format(system_.link.bandwidth), link.format(result_.base.link.bandwidth)));
    }
    System faster = system_;
    faster.network.bandwidth *= 1.2;
    const Model model = collective_model();
    const auto feels_it = [&](const Observation* row) {
      return model.compare(faster, *row).predicted < 0.97 * model.compare(system_, *row).predicted;
    };
    const auto crosses = [](const Observation* row) { return row->query.placement.nodes() > 1; };
    const Observations& collectives = rows_[Subject::collective];
    if (std::ranges::any_of(collectives, crosses) && std::ranges::none_of(collectives, feels_it)) {
      result_.warnings.emplace_back(
          "no row is bound by the NICs, so network.bandwidth may be higher than it says; time a large all-to-all "
          "across nodes");
    }
    if (system_.network.rate() > system_.link.rate() && system_.network.bandwidth > result_.base.network.bandwidth) {
      result_.warnings.emplace_back(
          "the network came out faster than the link; if these nodes share a scale-up domain, start from a base that "
          "has one, such as gb200-nvl72");
    }
  }

  const CalibrationRequest& request_;
  Catalog& catalog_;
  engine::Worker& worker_;
  Calibration result_;
  System& system_;
  std::vector<MeasurementFile> files_;
  bool has_probes_ = false;
  double copy_share_ = 1;  ///< Of the link's rate, if copies between GPUs show it to be slow.
  std::deque<Observation> observations_;
  std::map<DType, Observations> gemms_;
  std::map<std::string, Observations> kernels_;  ///< The kernel rows, by the name of their group.
  std::map<Subject, Observations> rows_;         ///< The rows of all other subjects.
  std::vector<std::pair<Observation*, const Measurement*>> fused_;
};

}  // namespace

Calibration calibrate(const CalibrationRequest& request, Catalog& catalog, engine::Worker& worker) {
  return Calibrator(request, catalog, worker).run();
}

}  // namespace fusesim
