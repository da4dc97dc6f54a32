#include "fusesim/models/ops/fused/ar_norm.hpp"

#include "fusesim/models/collectives/collective_call.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/single/aiter_flags.hpp"

// AllReduce + residual + RMSNorm: residual_out = the sum of the inputs + residual, and out = its norm, which may be
// quantised by tokens. Where a rank normalises only its own tokens, it also keeps only their residual.

namespace fusesim {
namespace {
namespace ar_norm {

enum class Rows : uint8_t { all, own };

class Operands {
 public:
  Operands(Builder& b, const Query& query, Rows which)
      : in(b.input("input", query.sizes.at("tokens"), query.sizes.at("hidden"), query.dtype)),
        rows(which == Rows::all ? in.rows : b.shard(in.rows, b.rank())),
        b_(b),
        options_(norm_options(query)),
        residual_(b.common_input("residual", in.rows.end, in.columns.end, query.dtype)),
        weight_(b.common_input("weight", 1, in.columns.end, query.dtype)),
        summed_(b.scratch("summed", in.rows.end, in.columns.end, query.dtype)),
        residual_out_(b.output("residual_out", in.rows.end, in.columns.end, query.dtype)),
        normed_(options_.quantised ? b.scratch("normed", in.rows.end, in.columns.end, query.dtype)
                                   : b.output("out", in.rows.end, in.columns.end, query.dtype)) {
    results = {normed_};
    if (options_.quantised)
      results = {b.output("out", in.rows.end, in.columns.end, *options_.quantised),
                 b.output("scales", in.rows.end, 1, DType::fp32)};
    if (b.wants_promises()) promise(which);
  }

  Region summed() const { return summed_.with_rows(rows); }
  /// The bytes of `count` passes over the rank's rows.
  double passes(double count) const { return count * b_.bytes_of(summed()); }

  ResidualNorm norm() const {
    return {{summed(), residual_.with_rows(rows), weight_, residual_out_.with_rows(rows), normed_.with_rows(rows)},
            options_.epsilon};
  }

  void quantise(Stream stream, bool in_the_same_kernel) const {
    if (!options_.quantised) return;
    const Quantise kernel{normed_.with_rows(rows), results[0].with_rows(rows), results[1].with_rows(rows)};
    in_the_same_kernel ? b_.fuse(stream, "quantise", kernel) : b_.launch(stream, "quantise", kernel);
  }

  Region in;
  Range rows;                   ///< The rows that this rank normalises.
  std::vector<Region> results;  ///< The outputs that every rank ends with.

 private:
  void promise(Rows which) const {
    std::vector<Contribution> terms = sum_over({0, b_.ranks()}, in.with_rows(rows));
    b_.promise(summed(), terms);
    terms.push_back({b_.rank(), residual_.with_rows(rows)});
    b_.promise(residual_out_.with_rows(rows), std::move(terms));
    const auto norm_of = [&](int owner, Range some) {
      return Contribution{owner, residual_out_.with_rows(some), owner, weight_, 1, &norm_function, options_.epsilon};
    };
    if (options_.quantised) b_.promise(normed_.with_rows(rows), {norm_of(b_.rank(), rows)});
    for (const int owner : which == Rows::all ? Group{b_.rank(), 1} : Group{0, b_.ranks()}) {
      const Range some = which == Rows::all ? rows : b_.shard(in.rows, owner);
      if (!options_.quantised) b_.promise(normed_.with_rows(some), {norm_of(owner, some)});
      for (size_t index = 0; options_.quantised && index < results.size(); ++index) {
        b_.promise(results[index].with_rows(some), {{.rank = owner,
                                                     .input = normed_.with_rows(some),
                                                     .function = index == 0 ? &quantised_function : &scale_function,
                                                     .codes = *options_.quantised}});
      }
    }
  }

  Builder& b_;
  NormOptions options_;
  Region residual_;
  Region weight_;
  Region summed_;
  Region residual_out_;
  Region normed_;
};

Channel channel_of(const Query& query, Algorithm algorithm) {
  return {.algorithm = algorithm, .dtype = query.dtype, .sms = query.sms, .aiter = query.options.get<AiterOptions>()};
}

CollectiveCall call_of(const Query& query) {
  return call_on(channel_of(query, query.algorithm), Collective::all_reduce, query.placement,
                 static_cast<double>(query.sizes.at("tokens") * query.sizes.at("hidden")));
}

CollectiveCall gather_of(const Query& query) {
  CollectiveCall call = call_of(query);
  call.collective = Collective::all_gather;
  return call;
}

/// One-shot and two-shot kernels on PyTorch's symmetric memory begin with a barrier, and end with one after which the
/// buffer may be reused. Nothing runs beside either, so both are paid here.
Seconds barriers_of(const System& system, Algorithm algorithm) {
  const bool has_them = algorithm == Algorithm::one_shot || algorithm == Algorithm::two_shot;
  return has_them ? 2 * (system.overlap.barrier + system.link.latency) : Seconds{};
}

void release_buffers(Builder& b, const Query& query, Algorithm algorithm) {
  if (norm_options(query).is_an_engines) return;
  if (const Seconds time = barriers_of(b.system(), algorithm); time > Seconds{})
    b.then(Stream::main, "barriers", Opaque{time, Opaque::Role::barrier});
}

void norm_alone(Builder& b, const Operands& x) {
  b.launch(Stream::main, "norm", x.norm());
  x.quantise(Stream::main, /*in_the_same_kernel=*/false);
}

void one_rank(Builder& b, const Query& query) {
  const Operands x(b, query, Rows::all);
  b.fuse(Stream::main, "copy", Sum{{x.in}, x.summed()});
  norm_alone(b, x);
}

void serial(Builder& b, const Query& query) {
  const Operands x(b, query, Rows::all);
  all_reduce(b, channel_of(query, query.algorithm), x.in, x.summed());
  release_buffers(b, query, query.algorithm);
  norm_alone(b, x);
}

/// Within a kernel that has the sums in registers and sends the results from there, only the residual passes memory.
constexpr double passes_in_a_fused_kernel = 2;

/// AITER's second kernel makes a plain norm's four passes. The first bypasses the caches, and is taken to cost twice.
constexpr double passes_after_an_uncached_buffer = 5;

void gather_results(Builder& b, const Operands& x, Channel channel, bool has_started) {
  channel.inside_kernel = has_started;
  for (const Region& result : x.results) {
    channel.dtype = b.dtype_of(result);
    all_gather(b, channel, result.with_rows(x.rows), row_blocks(b, result));
    channel.inside_kernel = true;
  }
}

/// Custom kernels share one start-up, which is mostly the ranks' first synchronisation. The library starts each call
/// anew, and accounts for that when it picks a protocol.
void in_three_kernels(Builder& b, const Query& query) {
  const Operands x(b, query, Rows::own);
  const Channel channel = channel_of(query, query.algorithm == Algorithm::tree ? Algorithm::library : query.algorithm);
  reduce_scatter(b, channel, row_blocks(b, x.in), x.summed());
  norm_alone(b, x);
  const bool is_own = !is_library(choose_method(b.system(), gather_of(query), channel.algorithm).mover);
  if (is_own)
    b.launch(Stream::main, "all-gather", Opaque{b.system().device.kernel_latency, Opaque::Role::communication});
  gather_results(b, x, channel, /*has_started=*/is_own);
  release_buffers(b, query, query.algorithm);
}

/// Each token is summed in the switch, normalised and multicast in turn, so both directions of the links are busy at
/// once.
void fused_in_the_switch(Builder& b, const Query& query) {
  const Operands x(b, query, Rows::own);
  Call call(b, channel_of(query, Algorithm::multimem), Collective::all_reduce, x.in.elements());
  const Flag summed = b.local_flag();
  const Flag arrived = b.shared_flag();
  await_inputs(call);
  call.move(
      "sum from all",
      {.from = everyone, .to = b.rank(), .source = x.in.with_rows(x.rows), .target = x.summed(), .notify = summed});
  b.then(Stream::side, "wait for sums", Wait{.flag = summed, .streamed = true});
  b.fuse(Stream::side, "norm", x.norm());
  x.quantise(Stream::side, /*in_the_same_kernel=*/true);
  for (const Region& result : x.results) {
    Transfer share = call.by_method({.from = b.rank(),
                                     .to = everyone,
                                     .source = result.with_rows(x.rows),
                                     .target = result.with_rows(x.rows),
                                     .continues = &result != &x.results.front()});
    share.dtype = b.dtype_of(result);
    if (&result == &x.results.back()) share.notify = arrived;
    b.then(Stream::side, "norm, share", share);
  }
  call.wait({arrived, b.ranks()});
}

void fused_on_own_rows(Builder& b, const Query& query, Algorithm algorithm) {
  const Operands x(b, query, Rows::own);
  reduce_scatter(b, channel_of(query, algorithm), row_blocks(b, x.in), x.summed());
  b.fuse(Stream::main, "norm", x.norm(), x.passes(passes_in_a_fused_kernel));
  x.quantise(Stream::main, /*in_the_same_kernel=*/true);
  gather_results(b, x, channel_of(query, algorithm), /*has_started=*/true);
  release_buffers(b, query, algorithm);
}

void fused_on_all_rows(Builder& b, const Query& query, const Channel& channel, const AiterNormPath& path) {
  const Operands x(b, query, Rows::all);
  all_reduce(b, channel, x.in, x.summed());
  path.is_two_kernels ? b.launch(Stream::main, "norm", x.norm(), x.passes(passes_after_an_uncached_buffer))
                      : b.fuse(Stream::main, "norm", x.norm(), x.passes(passes_in_a_fused_kernel));
  x.quantise(Stream::main, path.quantises);
  release_buffers(b, query, channel.algorithm);
}

/// Engines send small inputs in one shot by their size alone.
bool is_small(const Query& query) {
  constexpr double most_bytes_read = 1 << 20;
  return call_of(query).bytes * query.placement.ranks <= most_bytes_read &&
         query.system->link.topology != Topology::pcie && barriers_of(*query.system, Algorithm::one_shot) > Seconds{};
}

/// A fused kernel cannot call the library, so it uses the fastest algorithm that it can run itself.
Algorithm fused_algorithm(const Query& query) {
  if (query.algorithm != Algorithm::library && query.algorithm != Algorithm::tree) return query.algorithm;
  if (query.placement.nodes() > 1) return query.placement.is_even() ? Algorithm::hierarchical : Algorithm::ring;
  if (is_small(query)) return Algorithm::one_shot;
  std::vector choices{Algorithm::one_shot, Algorithm::two_shot};
  if (has_multimem(*query.system, query.placement)) choices.push_back(Algorithm::multimem);
  // A tie goes to the algorithm that normalises fewer rows.
  return std::ranges::min(choices, {}, [&](Algorithm each) {
    return (collective_time(*query.system, call_of(query), each, query.sms) + barriers_of(*query.system, each)) *
           (1 - 1e-6 * static_cast<int>(each));
  });
}

AiterNormPath aiter_choice(const Query& query) {
  return aiter_norm_path(*query.system, call_of(query), query.sizes.at("hidden"),
                         norm_options(query).quantised.has_value());
}

void fused(Builder& b, const Query& query) {
  const Algorithm algorithm = fused_algorithm(query);
  Channel channel = channel_of(query, algorithm);
  if (algorithm == Algorithm::multimem) return fused_in_the_switch(b, query);
  if (algorithm == Algorithm::one_shot) return fused_on_all_rows(b, query, channel, {.quantises = true});
  if (algorithm != Algorithm::aiter) return fused_on_own_rows(b, query, algorithm);
  const AiterNormPath path = aiter_choice(query);
  if (path.stages == 0) return serial(b, query);
  channel.aiter.stages = path.stages;
  channel.aiter.write_mode = query.options.get<AiterOptions>().write_mode.value_or(false);
  fused_on_all_rows(b, query, channel, path);
}

void read_flags(const Flags& flags, Query& query) {
  if (!is_wide_float(query.dtype)) fail("--dtype: ar-norm takes fp32, fp16 or bf16; --quant fp8 quantises its output");
  // Engines on AMD take AITER's all-reduce, with or without its fused norm.
  if (query.system->device.is_amd() && !flags.contains("algorithm")) query.algorithm = Algorithm::aiter;
  auto& options = query.options.get<NormOptions>();
  options.quantised = read_aiter_flags(flags, query);
  options.epsilon = parse_flag(flags, "epsilon", [](const std::string& text) {
                      const double epsilon = parse_number(text);
                      if (epsilon < 1e-30 || epsilon > 1)
                        fail("it must lie between 1e-30 and 1, or a token of zeros has no norm");
                      return static_cast<float>(epsilon);
                    }).value_or(options.epsilon);
}

Facts facts_of(const Query& query) {
  Facts facts{
      {"per rank",
       fmt::format("{} tokens x {}{}", query.sizes.at("tokens"), query.sizes.at("hidden"),
                   norm_options(query).quantised ? ", quantised to " + name_of(*norm_options(query).quantised) : "")}};
  if (query.placement.ranks == 1) return facts;
  facts.emplace_back("all-reduce",
                     fmt::format("{} ({})", format_bytes(call_of(query).bytes),
                                 describe_choice(*query.system, call_of(query), baseline_of(query).algorithm)));
  facts.emplace_back(
      "fused", query.algorithm == Algorithm::aiter ? aiter_choice(query).reason : name_of(fused_algorithm(query)));
  return facts;
}

}  // namespace ar_norm
}  // namespace

Op ar_norm_op() {
  using namespace ar_norm;
  return {.name = "ar-norm",
          .summary = "AllReduce + residual + RMSNorm, with or without FP8 quantisation",
          .example = "--tokens 1024 --hidden 8192 --algorithm multimem",
          .sizes = {"tokens", "hidden"},
          .shape_flags = {{"tokens", "COUNT", "on each rank"}, {"hidden", "WIDTH", "elements of a token"}},
          .options = {{"stages"},
                      {"write-mode"},
                      {"buffers"},
                      {"buffer-size"},
                      {"quant"},
                      {"epsilon", "NUMBER", "of the norm (default 1e-6)"}},
          .common_flags = {"algorithm"},
          .build_for_one_rank = one_rank,
          .schedules = {{"serial", serial, "all-reduce, then the norm", "vLLM, SGLang", {"algorithm", "sms"}},
                        {"fused",
                         fused,
                         "the norm runs inside the all-reduce's kernel",
                         "AITER, FlashInfer, TokenWeave",
                         {"algorithm", "sms"}},
                        {"split",
                         in_three_kernels,
                         "reduce-scatter, the norm of the rank's own tokens, all-gather",
                         "sequence parallelism",
                         {"algorithm", "sms"}}},
          .own_schedules_fix = std::vector<std::string>{"quant", "epsilon"},
          .read_flags = read_flags,
          .describe = facts_of};
}

}  // namespace fusesim
