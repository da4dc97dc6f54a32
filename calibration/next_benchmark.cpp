#include "fusesim/calibration/next_benchmark.hpp"

#include <algorithm>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/predict/evidence.hpp"

namespace fusesim {
namespace {

constexpr size_t most_suggestions = 3;
constexpr int usual_node = 8;

struct Candidate {
  std::string subject;
  std::string op;
  Flags flags;
  std::string command;
  /// Roughly the share of users' queries that depend on this benchmark. Every fused op has a GEMM, and most stay in one
  /// node.
  double weight = 0;
};

/// The command line of the vendor's own benchmark. rccl-tests uses the same program names as nccl-tests.
std::string collective_command(const System& system, const std::string& op, int ranks, int on_node) {
  std::string program = op == "all-to-all" ? "alltoall" : op;
  std::ranges::replace(program, '-', '_');
  const std::string log = fmt::format("> {}_{}.log", program, ranks);
  if (system.device.ascend)
    return fmt::format("mpirun -n {} {}_test -b 1K -e 1G -f 2 -p {} {}", ranks, program, on_node, log);
  if (ranks == on_node) return fmt::format("{}_perf -b 1K -e 1G -f 2 -g {} {}", program, ranks, log);
  return fmt::format("mpirun -np {} -N {} {}_perf -b 1K -e 4G -f 2 -g 1 {}", ranks, on_node, program, log);
}

void add_collectives(const System& system, int ranks, int on_node, std::vector<Candidate>& all) {
  const bool crosses = ranks > on_node;
  for (const auto& [op, weight] :
       {std::pair{"all-reduce", 0.6}, {"all-gather", 0.5}, {"reduce-scatter", 0.5}, {"all-to-all", 0.2}}) {
    for (const auto& [word, bytes, share] : {std::tuple{"", "16MiB", 1.0}, {"small ", "64KiB", 0.6}}) {
      all.push_back({fmt::format("{}{} {}", word, op, crosses ? "across nodes" : "in one node"),
                     op,
                     {{"ranks", std::to_string(ranks)}, {"bytes", bytes}},
                     collective_command(system, op, ranks, on_node),
                     weight * share * (crosses ? 0.5 : 1)});
    }
  }
}

std::vector<Candidate> candidates_for(const System& system) {
  if (!system.device.tiles) {
    const std::string bench = "mpirun -np 2 fusesim bench -o bench.json";
    return {{"GEMMs", "gemm", {{"m", "1024"}, {"n", "1024"}, {"k", "1024"}}, bench, 1},
            {"collectives", "all-reduce", {{"ranks", "2"}, {"bytes", "1MiB"}}, bench, 1}};
  }
  const int domain = system.link.ranks == most_ranks ? usual_node : system.link.ranks;
  const int on_node = system.host_ranks > 0 ? std::min(system.host_ranks, domain) : domain;
  const std::string torch = fmt::format("torchrun --nproc-per-node {} -- benchmarks/torch_bench.py", on_node);
  std::vector<Candidate> all{
      {"GEMMs", "gemm", {{"m", "4096"}, {"n", "4096"}, {"k", "4096"}}, torch + " --only gemm -o gemm.csv", 1},
      {"overlap",
       "ag-gemm",
       {{"m", "8192"}, {"n", "28672"}, {"k", "8192"}, {"schedule", "ring"}},
       torch + " ag-gemm --m 8192 --n 28672 --k 8192 -o ag-gemm.csv",
       0.25}};
  add_collectives(system, on_node, on_node, all);
  // Few users have two super-pods, so on such a system two nodes are benchmarked in their place.
  constexpr int largest_rack = 128;
  if (system.link.ranks <= most_ranks / 2)
    add_collectives(system, 2 * (domain > largest_rack ? on_node : domain), on_node, all);
  return all;
}

}  // namespace

std::vector<NextBenchmark> next_benchmarks(const System& system) {
  Catalog catalog;
  catalog.define("this", system);
  std::vector<std::pair<double, NextBenchmark>> ranked;
  for (Candidate& candidate : candidates_for(system)) {
    if (candidate.flags.contains("m") && system.device.peak(DType::bf16) == 0) continue;

    candidate.flags["system"] = "this";
    const Query query = parse_query(candidate.op, candidate.flags, catalog);
    const Support support =
        find_support(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front());
    if (support.evidence == Evidence::validated) continue;
    const double spread = query.schedule != nullptr ? support.speedup_spread : support.spread;
    ranked.push_back({candidate.weight * spread, {candidate.subject, candidate.command, spread}});
  }
  std::ranges::stable_sort(ranked, std::greater<>(), &std::pair<double, NextBenchmark>::first);
  std::vector<NextBenchmark> next;
  for (const auto& [gain, benchmark] : ranked) {
    if (next.size() < most_suggestions && std::ranges::count(next, benchmark.command, &NextBenchmark::command) == 0)
      next.push_back(benchmark);
  }
  return next;
}

}  // namespace fusesim
