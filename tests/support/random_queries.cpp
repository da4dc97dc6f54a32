#include "fusesim/tests/support/random_queries.hpp"

#include <fmt/core.h>
#include <rapidcheck.h>

#include "fusesim/models/llm/architecture.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/ops/single/tensor_collectives.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {

void for_all(const std::function<void()>& property) {
  EXPECT_TRUE(rc::check([&] { property(); }));
}

void expect(bool holds, const std::string& message) {
  if (!holds) RC_FAIL(message);
}

int64_t draw(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

std::string draw_one(const std::vector<std::string>& choices) { return choices[draw(0, std::ssize(choices) - 1)]; }

std::string draw_system() {
  const std::string name = draw_one({"ideal", "h100-sxm", "a800-sxm"});
  std::string flags = "--system " + name;
  for (const char* key : {"device.flops", "link.bandwidth", "network.bandwidth", "device.memory_bandwidth"}) {
    if (draw(0, 2) == 2) flags += fmt::format(" --set {}={}x", key, static_cast<double>(draw(5, 30)) / 10);
  }
  if (draw(0, 2) == 2) flags += fmt::format(" --set link.latency={}ns", draw(0, 5000));
  if (draw(0, 2) == 2) flags += fmt::format(" --set link.topology=mesh --set device.copy_engines={}", 1 << draw(0, 3));
  if (draw(0, 3) == 3) flags += " --set library.kind=" + draw_one({"rccl", "hccl"});
  if (draw(0, 3) == 3) flags += " --set library.across_nodes=" + draw_one({"tree", "hierarchical"});
  return flags;
}

std::string draw_nodes() {
  std::string flags = fmt::format(" --ranks-per-node {}", draw(1, 4));
  if (draw(0, 1) == 0) return flags;
  return flags + fmt::format(" --set network.oversubscription={} --set network.leaf_ports={} --set network.topology={}",
                             draw(2, 8), 1 << draw(0, 4), draw_one({"rail", "fat-tree"}));
}

namespace {

std::string draw_routing(const Op& op, int64_t ranks, const Drawing& drawing) {
  const bool is_plain = drawing.even || drawing.ample;
  const auto takes = [&](const char* flag) { return std::ranges::count(flags_of(op), flag) > 0; };
  const int64_t experts = is_plain ? ranks * draw(1, 3) : draw(1, 3 * ranks);
  const int64_t tp = takes("tp") && !is_plain && ranks % 2 == 0 ? draw(1, 2) : 1;
  std::string flags = fmt::format(" --tokens {} --hidden {} --routing {}", drawing.ample ? 64 : draw(1, 24),
                                  draw(1, 40), is_plain ? "balanced" : draw_one({"balanced", "uniform", "zipf:2"}));
  if (takes("shared-ranks") && !is_plain && tp == 1 && ranks % 3 == 0 && draw(0, 2) == 0) {
    const int64_t slots = ranks / 3 * 2 * draw(1, 2);
    const int64_t redundant = draw(0, slots - 2);
    flags += fmt::format(" --shared-ranks {} --experts {} --redundant {} --top-k {}", ranks / 3, slots - redundant,
                         redundant, draw(1, 2));
  } else {
    flags += fmt::format(" --experts {} --top-k {} --redundant {}", experts,
                         drawing.ample ? experts : draw(1, std::min<int64_t>(experts, 4)),
                         is_plain ? 0 : draw(0, 1) * draw(1, 5));
  }
  if (takes("tp")) flags += fmt::format(" --tp {} --ffn {}", tp, tp * draw(1, 20));
  if (takes("dispatch")) flags += " --dispatch " + draw_one(dispatch_names());
  if (takes("shared-experts")) flags += fmt::format(" --shared-experts {}", draw(0, 2));
  if (takes("shared-weight"))
    flags += fmt::format(" --n {} --product-scale 0.5{}", draw(1, 30), draw_one({"", " --shared-weight 9x7"}));
  return flags;
}

std::string draw_tensor(const Op& op, int64_t ranks, const Drawing& drawing) {
  const int64_t rows = drawing.even || drawing.ample ? ranks * 8 : draw(1, 20);
  const int64_t columns = 8 * draw(1, 3) * (drawing.even || drawing.ample ? ranks : 1);
  std::string flags = fmt::format(" --shape {}x{} --groups {}", rows, columns,
                                  drawing.ample ? 1 : draw(1, std::min<int64_t>(ranks, 3)));
  if (op.name == "all-gather" && draw(0, 1) == 0) return flags + " --dim -1";
  if (op.name != "reduce-scatter" && !drawing.ample && draw(0, 1) == 0)
    flags += fmt::format(" --valid {}x{}", draw(1, rows), draw(1, columns));
  return flags + draw_one({"", " --tile 5x16"});
}

std::string draw_attention(int64_t ranks, const Drawing& drawing) {
  const int64_t keys = ranks == 1 ? draw(9, 20) : drawing.even ? 2 * ranks * draw(1, 2) : draw(2 * ranks, 3 * ranks);
  return fmt::format(
      " --batch {} --seq {} --kv-seq {} --heads {} --kv-heads {} --head-dim {} --sliding-window {} --causal {} "
      "--pass {}",
      draw(1, 3), ranks == 1 ? draw(1, 9) : keys, keys, 4 * ranks, draw(0, 1) == 0 ? 1 : ranks << draw(0, 2),
      draw(1, 20), draw(0, 6), draw(0, 1), draw_one({"forward", "both"}));
}

/// Draws the flags of an op that is more than a GEMM and a collective.
std::string draw_composite(const Op& op, int64_t ranks, const Drawing& drawing) {
  if (std::ranges::count(flags_of(op), "routing") > 0) return draw_routing(op, ranks, drawing);
  if (op.name == "pointwise")
    return fmt::format(" --tokens {} --hidden {} --kernel {}", draw(1, 30), draw(1, 70),
                       draw_one({"norm", "activation", "rope"}));
  if (op.name == "attention") return draw_attention(ranks, drawing);
  std::string flags;
  for (const std::string& size : op.sizes) {
    const bool is_shared_out = size == "tokens" || size == "batch";
    flags += fmt::format(" --{} {}", size,
                         is_shared_out && (drawing.even || drawing.ample) ? 20 * ranks
                         : size == "hidden"                               ? 8 * draw(1, 8)
                                                                          : draw(1, is_shared_out ? 14 : 5));
  }
  if (op.name == "ar-norm") flags += draw_one({"", " --quant fp8"});
  if (std::ranges::count(op.common_flags, "algorithm") > 0)
    flags += " --algorithm " + draw_one({"library", "ring", "one-shot", "two-shot", "aiter", "halving-doubling"});
  return flags;
}

std::string draw_sizes(const Op& op, const ScheduleKind& kind, int64_t ranks, const Drawing& drawing) {
  const bool is_even = drawing.even || (drawing.ample && kind.name == "row-tile");
  std::string flags;
  for (const std::string& size : op.sizes) {
    const int64_t most = size == "bytes" ? 1 << 22 : kind.name == "row-tile" && size == "m" ? 40 : 1200;
    const int64_t share = drawing.ample ? draw(most / 4, most) : draw(1, draw(0, 1) == 0 ? 3 : most);
    const int64_t whole = share * ranks * (size == "bytes" ? 2 : 1);
    flags += fmt::format(" --{} {}", size, is_even ? whole : whole - draw(0, ranks - 1));
  }
  return flags;
}

/// The first three ops are drawn more often, since they have most of the schedules. Whole models, and the ops that
/// have only a time, have tests of their own.
const Op& draw_op() {
  std::vector<const Op*> ops;
  for (const Op& op : all_ops()) {
    if (!op.embeds_ops() && !op.step_of && !op.name.ends_with("-attention")) ops.push_back(&op);
  }
  return *ops[draw(0, 2) == 0 ? draw(0, 2) : draw(0, std::ssize(ops) - 1)];
}

std::string draw_aiter(const Op& op) {
  if (std::ranges::count(flags_of(op), "buffers") == 0) return "";
  return draw_one({"", " --buffers staged"}) +
         (op.name == "all-reduce" ? draw_one({"", " --stages 1", " --stages 2", " --write-mode yes"}) : "");
}

/// An engine leaves few schedules to draw, so its flags are drawn one by one too.
std::string draw_training(int64_t data_ranks, int64_t pp, int64_t layers) {
  const int64_t zero = draw(0, 3);
  std::string flags = fmt::format(" --zero {} --recompute {}", zero, draw_one({"none", "selective", "full"}));
  if (zero > 0 && data_ranks == 4) flags += " --shard-group " + draw_one({"1", "2", "4"});
  flags += " --pipeline " + draw_one({"gpipe", "1f1b", "1f1b", "zero-bubble"});
  flags += fmt::format(" --virtual-stages {}", draw(1, std::min<int64_t>((layers + 2) / pp, 2)));
  return flags + draw_one({"", " --engine megatron", " --engine torchtitan", " --regather yes --buckets copied",
                           " --checkpointing pytorch --pointwise eager --loss eager"});
}

}  // namespace

std::string draw_step(const std::string& config) {
  const std::string model =
      draw_one({"dense", "moe", "latent", "gemma", "gpt2", "gpt-oss", "olmo2", "cohere", "granite", "phi"});
  const std::string path = config.empty() ? source_path("examples/tiny-" + model + ".json") : config;
  const Architecture architecture = load_architecture(path);
  const bool has_experts = architecture.experts.count > 0;
  const std::string phase =
      draw_one({"prefill", "decode", "mixed --prefill-tokens 5", "train", "train", "train", "train"});
  const int64_t tp = 1 << draw(0, 2);
  const int64_t cp = phase == "train" && tp < 4 && draw(0, 2) == 0 ? 2 : 1;
  const int64_t dp = 1 << draw(0, phase == "train" && tp * cp == 1 ? 2 : 1);
  const int64_t ep = has_experts ? 1 << draw(0, log2_up(static_cast<int>(tp * cp * dp))) : 1;
  const int64_t layers = std::ssize(architecture.layers);
  const int64_t pp = draw(1, std::min<int64_t>(layers, config.empty() ? 2 : 4));
  const int64_t batch = draw(1, 5);
  std::string line = fmt::format(
      "model --config {} --tp {} --cp {} --dp {} --ep {} --pp {} --batch {} --seq {} --phase {} --sequence-parallel {}",
      path, tp, cp, dp, ep, pp, batch, cp > 1 ? 4 * draw(1, 2) : draw(2, 9), phase, ep > 1 ? 1 : draw(0, 1));
  if (phase == "train") line += draw_training(cp * dp, pp, layers);
  line += fmt::format(" --micro-batches {}", draw(1, batch));
  if (has_experts)
    line += " --routing " + draw_one({"balanced", "uniform"}) + " --dispatch " + draw_one(dispatch_names());
  const Query query = query_of(line);
  std::string fusions;
  for (Choice choice : query.op->choices(query)) {
    std::ranges::copy(choice.on_request, std::back_inserter(choice.options));
    fusions += fmt::format("{}={}+", choice.name, draw_one(choice.options));
  }
  return fusions.empty() ? line : line + " --fusions " + fusions;
}

std::string draw_query(const Drawing& drawing) {
  const Op& op = drawing.op.empty() ? draw_op() : find_op(drawing.op);
  const ScheduleKind& kind = op.schedules[draw(0, std::ssize(op.schedules) - 1)];
  const int64_t ranks = draw(1, 12);
  std::string line = fmt::format("{} --schedule {} --ranks {} {}", op.name, kind.name, ranks, draw_system());
  if (draw(0, 2) == 2) line += draw_nodes();
  if (draw(0, 3) == 3) line += " --launch eager";
  if (draw(0, 5) == 5) line += " --set link.package_bandwidth=0.5GB/s --set host.ranks=4 --set device.ascend=yes";

  if (std::ranges::count(kind.knobs, "chunks") > 0 && draw(0, 1) == 1) line += fmt::format(" --chunks {}", draw(1, 5));
  if (op.sizes.front() != "bytes" && op.sizes != std::vector<std::string>{"m", "n", "k"})
    return line + draw_composite(op, ranks, drawing);
  const bool is_tensor = std::ranges::count(flags_of(op), "shape") > 0 && (!drawing.op.empty() || draw(0, 1) == 0);
  line += is_tensor ? draw_tensor(op, ranks, drawing) : draw_sizes(op, kind, ranks, drawing);
  if (op.is_on_one_device) return line;

  std::string with_algorithm = line + " --algorithm " + draw_one(algorithm_names());
  if (with_algorithm.ends_with("aiter")) with_algorithm += draw_aiter(op);
  const Query query = query_of(with_algorithm);
  // The groups may differ in which algorithms they support.
  if (tensor_options(query).groups > 1 &&
      (query.algorithm == Algorithm::hierarchical || query.algorithm == Algorithm::multimem))
    return line;
  return obstacle(*query.system, *op.parts(query).collective, query.algorithm) ? line : with_algorithm;
}

}  // namespace fusesim::test
