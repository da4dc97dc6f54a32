#include "fusesim/calibration/logs/nccl_run.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/log_text.hpp"

namespace fusesim {
namespace {

/// The size divided by the bytes of `count` elements: the number of ranks if `count` is per rank, and otherwise 1.
int64_t blocks_in(const NcclRow& row) { return row.size / (row.count * row.element); }

/// The ranks of the first group, as far as the log lists them.
std::vector<NcclDevice> listed_members(const NcclRun& run) {
  std::vector<NcclDevice> members = run.devices;
  std::erase_if(members, [&](const NcclDevice& device) { return device.group != run.devices.front().group; });
  return members;
}

std::optional<int> listed_ranks(const NcclRun& run) {
  if (run.devices.empty()) return std::nullopt;
  const size_t members = listed_members(run).size();
  // People cut the middle out of a long list.
  return members == run.devices.size() ? run.devices.back().rank + 1 : static_cast<int>(members);
}

/// The collectives that print such a row.
std::vector<Collective> candidates_for(const NcclRow& row) {
  if (blocks_in(row) > 1) {
    if (row.has_root) return {};
    return row.reduces ? std::vector{Collective::reduce_scatter}
                       : std::vector{Collective::all_gather, Collective::all_to_all};
  }
  if (row.has_root) return {row.reduces ? Collective::reduce : Collective::broadcast};
  const double excess = row.bus_bandwidth.value - row.algorithm_bandwidth.value;
  if (std::abs(excess) > row.bus_bandwidth.error + row.algorithm_bandwidth.error) return {Collective::all_reduce};
  // On two ranks, only the in-place check, which sendrecv skips, tells all-reduce from sendrecv.
  if (row.is_checked) return {row.is_checked_in_place ? Collective::all_reduce : Collective::send_recv};
  return {Collective::all_reduce, Collective::send_recv};
}

/// The collective that ran; nothing if fusesim does not have it.
std::optional<Collective> collective_of(const NcclRun& run, const NcclRow& row, const LogHints& hints,
                                        MeasurementFile& file) {
  if (!run.program.empty()) return collective_named_in(run.program);
  if (!run.last_command.empty() && !collective_named_in(run.last_command)) return std::nullopt;
  const std::vector<Collective> candidates = candidates_for(row);
  if (candidates.empty()) return std::nullopt;
  if (candidates.size() == 1 && blocks_in(row) == 1) return candidates.front();
  // Some versions print a reduction for an all-to-all too.
  const auto fits = [&](std::optional<Collective> named) {
    return named &&
           (std::ranges::count(candidates, *named) > 0 || (blocks_in(row) > 1 && named == Collective::all_to_all));
  };
  for (const auto named : {collective_named_in(run.last_command), collective_named_by(file.path), hints.collective}) {
    if (!fits(named)) continue;
    if (candidates.size() > 1 && fits(hints.collective) && hints.collective != named) {
      file.notes.insert(fmt::format(
          "it is read as {}, which its name or command says; --op is only for logs that say nothing", name_of(*named)));
    }
    return named;
  }
  if (candidates.size() == 1) return candidates.front();
  fail("neither the log nor its name says whether this is {0} or {1}, whose rows look alike; add --op {0} or --op {1}",
       name_of(candidates.front()), name_of(candidates.back()));
}

/// The rank counts n for which an all-reduce's bus bandwidth is 2 (n - 1) / n of its algorithm bandwidth, as rounded.
Range ranks_by_bandwidths(const NcclRun& run, const NcclRow& fastest) {
  const auto ranks_at = [](double bus, double algorithm) {
    const double ranks = 2 * algorithm / (2 * algorithm - bus);
    return bus >= 2 * algorithm || !std::isfinite(ranks) ? most_ranks : std::clamp<double>(ranks, 0, most_ranks);
  };
  const auto range_of = [&](const NcclRow& row) {
    const auto [algorithm, bus] = std::pair{row.algorithm_bandwidth, row.bus_bandwidth};
    return Range{
        std::llround(std::ceil(ranks_at(bus.value - bus.error, algorithm.value + algorithm.error) - 1e-6)),
        std::llround(std::floor(ranks_at(bus.value + bus.error, algorithm.value - algorithm.error) + 1e-6)) + 1};
  };
  Range possible = range_of(fastest);
  for (const NcclRow& row : run.rows) {
    if (const Range narrower = possible.overlap(range_of(row)); !narrower.empty()) possible = narrower;
  }
  return possible;
}

int ranks_of(const NcclRun& run, const NcclRow& row, Collective collective, const LogHints& hints,
             MeasurementFile& file) {
  if (blocks_in(row) > most_ranks) fail("its size and count mean more than {} ranks", most_ranks);
  if (blocks_in(row) > 1) return static_cast<int>(blocks_in(row));
  const std::optional<int> listed = listed_ranks(run);
  const Range possible = collective == Collective::all_reduce ? ranks_by_bandwidths(run, row) : Range{};
  if (possible.size() == 1) return static_cast<int>(possible.begin);
  const auto fits = [&](int64_t ranks) { return possible.empty() || possible.contains(ranks); };
  for (const std::optional<int> said : {listed, hints.ranks, job_named_by(file.path).ranks}) {
    if (said && fits(*said)) return *said;
  }
  // At hundreds of ranks, the bandwidths tell counts apart only in their last digit, but ranks come in whole nodes.
  const int64_t unit = job_named_by(file.path).nodes.value_or(hints.ranks_per_node.value_or(8));
  const int64_t first_whole = divide_up(possible.begin, unit) * unit;
  if (possible.contains(first_whole) && !possible.contains(first_whole + unit)) return static_cast<int>(first_whole);
  return ranks_named_by(file, possible);
}

std::optional<int> listed_ranks_per_node(const NcclRun& run, int ranks) {
  if (run.devices.empty()) return std::nullopt;
  // Containers on different nodes can have one name, but then their devices repeat.
  std::map<std::string, std::set<std::pair<int, std::string>>> by_host;
  for (const NcclDevice& device : run.devices) by_host[device.host].emplace(device.number, device.bus);
  int count = 1;
  for (const auto& [host, devices] : by_host) count = std::max(count, static_cast<int>(devices.size()));
  // A launcher may show each rank only its own GPU, so that all ranks report the same device number.
  if (count == 1 && by_host.size() < run.devices.size()) {
    if (by_host.size() == 1) return std::nullopt;
    for (const auto& [host, devices] : by_host)
      count = std::max(count, static_cast<int>(std::ranges::count(run.devices, host, &NcclDevice::host)));
  }
  if (std::ssize(run.devices) >= ranks && divide_up(std::ssize(run.devices), count) < std::ssize(by_host)) {
    fail("its nodes have different numbers of ranks, and fusesim fills all but the last alike");
  }
  const bool shows_its_end = count < std::ssize(run.devices) && run.devices[count].rank == count &&
                             run.devices[count].host != run.devices.front().host;
  if (std::ssize(run.devices) >= ranks || shows_its_end) return count;
  const NcclDevice& last = run.devices.back();
  if (last.rank + 1 == ranks && last.number > 0 && ranks % (last.number + 1) == 0) return last.number + 1;
  return std::nullopt;
}

Measurement describe_run(const NcclRun& run, const NcclRow& row, Collective collective, const LogHints& hints,
                         MeasurementFile& file) {
  const int ranks = ranks_of(run, row, collective, hints, file);
  const auto listed = listed_ranks_per_node(run, ranks);
  Measurement shared = collective_run(collective, ranks, listed ? listed : hints.ranks_per_node, file);
  // NCCL_TESTS_SPLIT runs several groups at once.
  const std::vector<NcclDevice> members = listed_members(run);
  if (members.size() > 1 && members.size() < run.devices.size())
    shared.flags["stride"] = std::to_string(members[1].rank - members[0].rank);
  LoggedRun logged{.detours = run.detours};
  if (std::ssize(run.devices) >= ranks) {
    for (const NcclDevice& device : run.devices) logged.hosts.insert(device.host);
    logged.hosts.erase("");
  }
  shared.run = std::make_shared<const LoggedRun>(std::move(logged));
  return shared;
}

/// A time such as 1.2e+06 has fewer digits than the bandwidth beside it.
Seconds time_of(const NcclRow& row) {
  const auto [time, bandwidth] = std::pair{row.microseconds, row.algorithm_bandwidth};
  const bool is_coarse = time.error > 1e-3 * time.value && time.error * bandwidth.value > bandwidth.error * time.value;
  return is_coarse ? Seconds(static_cast<double>(row.size) / (1e9 * bandwidth.value))
                   : Seconds(Microseconds(time.value));
}

}  // namespace

int nccl_element_size(std::string_view type) {
  static const std::map<std::string_view, int> sizes{{"int8", 1},    {"uint8", 1},    {"char", 1},    {"half", 2},
                                                     {"float16", 2}, {"bfloat16", 2}, {"int", 4},     {"int32", 4},
                                                     {"uint32", 4},  {"float", 4},    {"float32", 4}, {"int64", 8},
                                                     {"uint64", 8},  {"double", 8},   {"float64", 8}};
  if (type.starts_with("f8") || type.starts_with("fp8")) return 1;
  return sizes.contains(type) ? sizes.at(type) : 0;
}

bool can_be_of_one_run(const NcclRow& first, const NcclRow& second) {
  if (std::min({first.size, first.count, second.size, second.count}) == 0) return true;
  // The ratio of bus to algorithm bandwidth depends only on the collective and the rank count.
  const auto has_lower_ratio = [](const NcclRow& low, const NcclRow& high) {
    const auto most = [](Rounded number) { return number.value + 1.01 * number.error; };
    const auto least = [](Rounded number) { return std::max(number.value - 1.01 * number.error, 0.0); };
    return most(low.bus_bandwidth) * most(high.algorithm_bandwidth) <
           least(high.bus_bandwidth) * least(low.algorithm_bandwidth);
  };
  return blocks_in(first) == blocks_in(second) && first.reduces == second.reduces &&
         first.has_root == second.has_root && !has_lower_ratio(first, second) && !has_lower_ratio(second, first);
}

void add_nccl_run(const NcclRun& run, const LogHints& hints, MeasurementFile& file) {
  const NcclRow* fastest = nullptr;
  for (const NcclRow& row : run.rows) {
    if (row.size > 0 && row.count > 0 &&
        (fastest == nullptr || row.algorithm_bandwidth.value >= fastest->algorithm_bandwidth.value))
      fastest = &row;
  }
  std::optional<Measurement> shared;
  std::string cause = "a collective that fusesim does not have";
  try {
    const auto collective = fastest == nullptr ? std::nullopt : collective_of(run, *fastest, hints, file);
    if (collective) shared = describe_run(run, *fastest, *collective, hints, file);
  } catch (const Error& error) {
    cause = error.what();
    file.faults.push_back(run.rows.front().place + ": " + cause);
  }
  file.device = "cuda";
  for (const NcclDevice& device : run.devices) file.name_hardware(device.name);
  for (const NcclRow& row : run.rows) {
    if (row.size == 0 || row.count == 0) {
      file.set_aside("a message of no bytes", row.place);
    } else if (row.is_wrong) {
      file.set_aside("the benchmark found wrong numbers", row.place);
    } else if (run.is_aggregated) {
      file.set_aside("several ops shared each launch, and the time was divided among them; run without -m", row.place);
    } else if (run.is_blocking) {
      file.set_aside("its time holds a wait on the host and a barrier; run without -z", row.place);
    } else if (!shared) {
      file.set_aside(cause, row.place);
    } else {
      add_timing(file, *shared, row.place, row.size, time_of(row));
    }
  }
}

}  // namespace fusesim
