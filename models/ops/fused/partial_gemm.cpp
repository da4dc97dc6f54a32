#include "fusesim/models/ops/fused/partial_gemm.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fusesim/models/ops/fused/fused_gemm_terms.hpp"
#include "fusesim/models/ops/single/gemm.hpp"

namespace fusesim {
namespace {

/// FlashOverlap tunes its grouping on the machine. This stands in for that: of all ways to group up to 32 spans of
/// waves, it finds the one whose last collective ends first by the closed forms.
std::vector<Range> tuned_groups(const Query& query, const FusedKernel& kernel) {
  const System& system = *query.system;
  const std::vector<Range> spans = kernel.even_spans(32);
  const Parts parts = query.op->parts(query);
  const auto share = [&](size_t count) { return static_cast<double>(count) / static_cast<double>(spans.size()); };
  const Seconds gemm = gemm_cost(system, *parts.gemm, query.gemm_types()).total();

  std::vector<Seconds> collective(spans.size() + 1);
  double sm_share = 0;
  for (size_t count = 1; count <= spans.size(); ++count) {
    CollectiveCall call = *parts.collective;
    call.bytes *= share(count);
    const Method method = choose_method(system, call, query.algorithm, query.sms);
    collective[count] = collective_time(system, call, method) + (query.eager ? system.host_handover : Seconds{});
    sm_share = real(system.device.sms_held_by(method.sms)) / system.device.sms;
  }

  // The best grouping of the first `last` spans: when their collectives end, and how long those have held SMs from the
  // GEMM.
  struct Best {
    Seconds end{unlimited};
    Seconds held{};
    size_t from = 0;
  };
  std::vector<Best> best(spans.size() + 1);
  best[0].end = {};
  const auto score = [&](const Best& option) { return option.end + option.held * sm_share; };
  for (size_t last = 1; last <= spans.size(); ++last) {
    for (size_t first = 0; first < last; ++first) {
      const Seconds computed = gemm * share(last) + best[first].held * sm_share;
      const Seconds took = collective[last - first];
      const Best option{std::max(computed, best[first].end) + took, best[first].held + took, first};
      if (score(option) < score(best[last]) * (1 - 1e-9)) best[last] = option;
    }
  }
  std::vector<Range> groups;
  for (size_t last = spans.size(); last > 0; last = best[last].from) {
    groups.insert(groups.begin(), {spans[best[last].from].begin, spans[last - 1].end});
  }
  return groups;
}

std::vector<Range> groups_in_proportion(const std::vector<int64_t>& sizes, int64_t waves) {
  const auto whole = static_cast<double>(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}));
  std::vector<Range> groups;
  int64_t so_far = 0;
  for (const int64_t size : sizes) {
    so_far += size;
    const Range group{groups.empty() ? 0 : groups.back().end,
                      std::llround(static_cast<double>(waves) * static_cast<double>(so_far) / whole)};
    if (!group.empty()) groups.push_back(group);
  }
  return groups;
}

}  // namespace

PartialGemm::PartialGemm(Builder& b, const Query& query)
    : whole{query.shape().m, query.shape().n, b.shard({0, query.shape().k}, b.rank()).size()},
      wire(query.comm_dtype.value_or(query.out_dtype)),
      b_(b),
      query_(query),
      input_(b.input("input", whole.m, whole.k, query.dtype)),
      weight_(b.input("weight", whole.n, whole.k, query.dtype)) {
  partial = b.scratch("partial", whole.m, whole.n, query.out_dtype);
}

Region PartialGemm::output(Range rows) const {
  const Region out = b_.output("out", rows.size(), whole.n, query_.out_dtype);
  std::vector<Contribution> all;
  for (int rank = 0; b_.wants_promises() && rank < b_.ranks(); ++rank) {
    const Range depth{0, b_.shard({0, query_.shape().k}, rank).size()};
    all.push_back({rank, {input_.buffer, rows, depth}, rank, weight_.with_columns(depth)});
  }
  b_.promise(out, std::move(all));
  return out;
}

Channel PartialGemm::channel(Stream stream) const {
  return {stream, query_.algorithm, wire, stream == Stream::side ? query_.sms : std::nullopt};
}

void PartialGemm::in_wave_groups(const std::function<void(const Channel&, const Region&)>& reduce) const {
  const int all_sms = b_.system().device.sms;
  const int spare_sms = all_sms > 8 ? b_.system().device.sms_held_by(2) : 0;
  const FusedKernel kernel(b_, query_, {product({0, whole.m})}, all_sms - spare_sms, /*persistent=*/false);
  const std::vector<Range> groups = query_.chunks ? kernel.even_spans(*query_.chunks)
                                    : query_.wave_groups.empty()
                                        ? tuned_groups(query_, kernel)
                                        : groups_in_proportion(query_.wave_groups, kernel.waves());
  b_.knob("chunks", std::to_string(groups.size()));
  if (query_.sms) communicating_sms(b_, query_);
  for (const Range group : groups) {
    kernel.run(b_, group);
    b_.order(Stream::main, Stream::side);
    reduce(channel(Stream::side), kernel.output_of(0, group));
  }
}

void PartialGemm::reduce_in_kernel(Collective collective, int sms,
                                   const std::function<void(const Channel&, const Region&)>& reduce) const {
  const FusedKernel kernel(b_, query_, {product({0, whole.m})}, sms_beside(b_, sms), /*persistent=*/true);
  const Channel own{Stream::side, query_.algorithm, wire, sms};
  enter_fused_kernel(b_, /*pacing=*/true);
  for (const Range waves : kernel.even_spans(chunk_count(b_, query_, 16, kernel.waves()))) {
    kernel.run(b_, waves);
    b_.order(Stream::main, Stream::side);
    reduce(own, kernel.output_of(0, waves));
  }
  leave_fused_kernel(b_, last_stream(b_, own, collective));
}

Op partial_gemm_op(Collective collective) {
  return {.example = "--ranks 8 --m 8192 --n 8192 --k 28672",
          .sizes = {"m", "n", "k"},
          .common_flags = {"out-dtype", "comm-dtype", "algorithm", "measured"},
          .parts =
              [collective](const Query& query) {
                const auto [m, n, k] = query.shape();
                const double bytes = static_cast<double>(m * n) * size_of(query.comm_dtype.value_or(query.out_dtype));
                return Parts{GemmShape{m, n, divide_up(k, query.placement.ranks)},
                             CollectiveCall{collective, query.placement, bytes}};
              },
          .build_for_one_rank = whole_gemm,
          .own_schedules_fix = std::vector<std::string>{},
          .describe = describe_levels,
          .library_terms = fused_gemm_terms};
}

}  // namespace fusesim
