#include "fusesim/base/error.hpp"
#include "fusesim/base/numbers.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"
#include "fusesim/calibration/logs/table_row.hpp"

// aiconfigurator's tables. Their `latency` is in milliseconds, and their `message_size` in elements.

namespace fusesim {
namespace {

constexpr int64_t kib = 1024;
constexpr int64_t mib = kib * kib;

std::optional<DType> dtype_named(const std::string& name) {
  if (name == "sq") return DType::int8;
  if (name == "nvfp4") return DType::fp4;
  try {
    return parse_dtype(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The size from which vLLM leaves an all-reduce to other kernels.
int64_t end_of_custom_kernel(const std::string& device, int64_t ranks) {
  const auto is = [&](std::string_view model) { return device.find(model) != std::string::npos; };
  if (is("b200") || is("b300")) return ranks > 4 ? mib : 2 * mib;
  return ranks > 4 && (is("h100") || is("h20") || is("h800")) ? 256 * kib : 8 * mib;
}

/// Why a row has no query. The readers below either fill in the query or return such a reason.
using Objection = std::optional<std::string>;

void copy_counts(const TableRow& row, std::initializer_list<std::pair<const char*, const char*>> columns,
                 Flags& flags) {
  for (const auto& [flag, column] : columns) flags[flag] = std::to_string(row.count(column));
}

Objection read_gemm(const TableRow& row, Measurement& result) {
  const auto dtype = dtype_named(row.text("gemm-dtype"));
  if (!dtype) return fmt::format("fusesim has no dtype '{}'", printable(row.text("gemm-dtype")));
  result.op = "gemm";
  result.flags["dtype"] = name_of(*dtype);
  for (const char* side : {"m", "n", "k"}) result.flags[side] = std::to_string(row.count(side));
  return std::nullopt;
}

Objection read_collective(const TableRow& row, Collective collective, Measurement& result) {
  const std::string type = row.text("nccl-dtype") + row.text("allreduce-dtype");
  const auto dtype = dtype_named(type);
  if (!dtype) return fmt::format("fusesim has no dtype '{}'", printable(type));
  const int64_t ranks = row.count("num-gpus");
  const auto bytes = static_cast<int64_t>(static_cast<double>(row.count("message-size")) * size_of(*dtype));
  result.op = name_of(collective);
  result.flags = {{"ranks", std::to_string(ranks)}, {"bytes", std::to_string(bytes)}};
  if (!row.text("nccl-dtype").empty()) return std::nullopt;

  const std::string kernel = row.text("kernel-source");
  if (kernel.find("vllm") == std::string::npos) return "only vLLM's custom all-reduce is known by its algorithm";
  if (kernel.find("eager") != std::string::npos) return "launched eagerly, so it times Python more than the kernel";
  if (bytes >= end_of_custom_kernel(row.text("device"), ranks))
    return "at this size vLLM calls another kernel than its own";
  result.flags["algorithm"] = ranks == 2 || bytes < (ranks <= 4 ? 512 : 256) * kib ? "one-shot" : "two-shot";
  return std::nullopt;
}

/// Kernels for the same dtype differ by up to three times, so a fit takes the one that most rows timed.
using KernelOf = std::map<std::string, std::string>;

std::string kernel_key(const TableRow& row) { return row.text("moe-dtype") + row.text("kv-cache-dtype"); }

KernelOf usual_kernels(const CsvTable& table) {
  std::map<std::pair<std::string, std::string>, int> rows;
  KernelOf usual;
  for (const CsvRow& cells : table.rows) {
    const std::string dtype = kernel_key({table, cells});
    if (dtype.empty()) continue;
    const std::string kernel = TableRow(table, cells).text("kernel-source");
    if (++rows[{dtype, kernel}] > rows[{dtype, usual[dtype]}]) usual[dtype] = kernel;
  }
  return usual;
}

Objection read_experts(const TableRow& row, const KernelOf& usual, Measurement& result) {
  const bool widens =
      row.text("moe-dtype").starts_with("w4a") && row.text("moe-dtype").find("mxfp4") != std::string::npos;
  const auto dtype = widens ? std::optional(row.text("moe-dtype").starts_with("w4a8") ? DType::fp8 : DType::bf16)
                            : dtype_named(row.text("moe-dtype"));
  if (!dtype) return fmt::format("fusesim has no dtype '{}'", printable(row.text("moe-dtype")));
  if (row.text("distribution") != "balanced") return "its routing was drawn at random, and is not recorded";
  if (row.count("moe-ep-size") != 1)
    return "its kernels also pass over other ranks' rows, which a dispatch would not bring";
  // No column names the model, but these widths are Nemotron-H's.
  if (std::ranges::count(std::array{1856, 2688, 5120}, row.count("inter-size")) > 0)
    return "its experts have no gate, so two matrices and not three";
  const std::string kernel = row.text("kernel-source");
  if (kernel != usual.at(kernel_key(row))) return "it timed another kernel than most rows of its dtype";
  if (widens && kernel == "sglang_fused_moe_triton")
    return "engines widen such weights in a tuned kernel, and not in this one";
  result.op = "moe";
  result.flags = {
      {"ranks", "1"},
      {"routing", "balanced"},
      {"dtype", name_of(*dtype)},
      {"expert-kernel", kernel.starts_with("sglang") || kernel.starts_with("vllm") ? "engine" : "tuned"},
      {"ffn", std::to_string(divide_up(row.count("inter-size"), std::max<int64_t>(row.count("moe-tp-size"), 1)))}};
  copy_counts(row, {{"tokens", "num-tokens"}, {"hidden", "hidden-size"}, {"experts", "num-experts"}, {"top-k", "topk"}},
              result.flags);
  if (widens) result.flags["weight-dtype"] = "mxfp4";
  return std::nullopt;
}

/// The column `step` counts the keys that are already in the KV cache.
Objection read_attention(const TableRow& row, const KernelOf& usual, Measurement& result) {
  const auto dtype = dtype_named(row.text("attn-dtype"));
  const auto key_dtype = dtype_named(row.text("kv-cache-dtype"));
  if (!dtype || !key_dtype) return "fusesim does not have its dtype";
  if (row.text("kernel-source") != usual.at(kernel_key(row)))
    return "it timed another kernel than most rows of its dtype";
  if (!row.text("beam-width").empty() && row.count("beam-width") != 1) return "it timed a beam search";
  result.op = "attention";
  result.flags = {{"dtype", name_of(*dtype)},
                  {"kv-dtype", name_of(*key_dtype)},
                  {"kv-seq", std::to_string(row.count("isl") + row.count("step"))}};
  copy_counts(row,
              {{"batch", "batch-size"},
               {"seq", "isl"},
               {"heads", "num-heads"},
               {"kv-heads", "num-key-value-heads"},
               {"head-dim", "head-dim"}},
              result.flags);
  if (row.text("op-name").starts_with("generation")) result.flags["seq"] = "1";
  if (!row.text("window-size").empty()) result.flags["sliding-window"] = std::to_string(row.count("window-size"));
  return std::nullopt;
}

/// The tables have DeepSeek-V3's widths. Their heads are those of one rank.
Objection read_latent_attention(const TableRow& row, Measurement& result) {
  const auto key_dtype = dtype_named(row.text("kv-cache-dtype"));
  if (!key_dtype) return "fusesim does not have its dtype";
  const bool decodes = row.text("op-name") == "mla_generation";
  if (row.text("kernel-source") == "flash_attention" && !decodes)
    return "it attends to the latents of a whole prompt, which engines first project up";
  if (row.text("kernel-source") == "flash_attention" && size_of(*key_dtype) <= 1)
    return "its kernel first converts the whole cache to 16 bits";
  result.op = "attention";
  result.flags = decodes ? Flags{{"latent", "yes"}, {"head-dim", "576"}, {"value-dim", "512"}, {"dtype", "bf16"}}
                         : Flags{{"head-dim", "192"}, {"value-dim", "128"}, {"dtype", name_of(*key_dtype)}};
  result.flags["kv-dtype"] = name_of(*key_dtype);
  result.flags["kv-seq"] = std::to_string(row.count("isl") + row.count("step"));
  copy_counts(row, {{"batch", "batch-size"}, {"seq", "isl"}, {"heads", "num-heads"}}, result.flags);
  return std::nullopt;
}

/// In decoding, `step` counts the new token too.
Objection read_sparse_attention(const TableRow& row, Measurement& result) {
  constexpr int64_t fewest_tokens_that_fill_the_device = 8192;
  const auto dtype = dtype_named(row.text("gemm-type"));
  const auto key_dtype = dtype_named(row.text("kv-cache-dtype"));
  if (!dtype || !key_dtype) return "fusesim does not have its dtype";
  const bool decodes = row.text("op-name") == "dsa_generation_module";
  if (!decodes && row.count("batch-size") * row.count("isl") < fewest_tokens_that_fill_the_device)
    return "launched eagerly, so it times Python more than the kernels";
  const std::string model = row.text("architecture");
  if (!model.starts_with("deepseekv32") && !model.starts_with("glmmoedsa")) return "its model's widths are not known";
  result.op = "sparse-attention";
  result.flags = model.starts_with("deepseek") ? Flags{{"hidden", "7168"}}
                                               : Flags{{"hidden", "6144"},
                                                       {"query-rank", "2048"},
                                                       {"head-dim", "256"},
                                                       {"value-dim", "256"},
                                                       {"index-heads", "32"}};
  result.flags.insert({{"dtype", name_of(*dtype)},
                       {"kv-dtype", name_of(*key_dtype)},
                       {"kv-seq", std::to_string(row.count("step") + (decodes ? 0 : row.count("isl")))}});
  copy_counts(row, {{"batch", "batch-size"}, {"seq", "isl"}, {"heads", "num-heads"}}, result.flags);
  return std::nullopt;
}

Objection read_linear_attention(const TableRow& row, Measurement& result) {
  const bool is_mamba = row.text("op-name") == "mamba2";
  const bool convolves = row.text("kernel-source").starts_with("causal_conv1d");
  const bool decodes = row.text("phase") == "generation";
  result.op = "linear-attention";
  result.flags = {{"kernel", std::string(is_mamba ? "mamba-" : "delta-") + (convolves  ? "conv"
                                                                            : is_mamba ? "scan"
                                                                                       : "rule")},
                  {"phase", decodes ? "decode" : "prefill"},
                  {"seq", decodes ? "1" : std::to_string(row.count("seq-len"))}};
  copy_counts(row,
              {{"batch", "batch-size"},
               {"heads", is_mamba ? "nheads" : "num-v-heads"},
               {"head-dim", is_mamba ? "head-dim" : "head-v-dim"},
               {"kv-heads", is_mamba ? "n-groups" : "num-k-heads"},
               {"key-dim", is_mamba ? "d-state" : "head-k-dim"}},
              result.flags);
  return std::nullopt;
}

Objection read_query(const TableRow& row, const KernelOf& usual, Measurement& result) {
  const std::string name = row.text("op-name");
  if (name == "gemm") return read_gemm(row, result);
  if (name == "moe" && !row.text("moe-dtype").empty()) return read_experts(row, usual, result);
  if (name.ends_with("_attention") && !row.text("kv-cache-dtype").empty()) return read_attention(row, usual, result);
  if (name == "mla_context" || name == "mla_generation") return read_latent_attention(row, result);
  if (name == "dsa_context_module" || name == "dsa_generation_module") return read_sparse_attention(row, result);
  if (name == "gdn" || name == "mamba2") return read_linear_attention(row, result);
  const auto collective = collective_named_in(name);
  if (collective && !row.text("message-size").empty()) return read_collective(row, *collective, result);
  return fmt::format("no model reads {}", printable(name));
}

/// A line times a dispatch and a combine, in microseconds.
void read_deepep(const TableRow& row, const Numbers& numbers, const std::string& place, MeasurementFile& file) {
  const bool is_normal = row.text("op-name") == "normal";
  const int64_t on_node = row.text("device").starts_with("nvidia gb") ? 4 : 8;
  file.notes.insert(
      fmt::format("DeepEP is taken to have run on {} GPUs a node, with FP8 dispatch and uniform routing", on_node));
  Flags flags{{"ranks", std::to_string(on_node * row.count("node-num"))},
              {"dispatch", is_normal ? "normal" : "low-latency"}};
  for (const auto& [flag, column] :
       {std::pair{"tokens", "num-token"}, {"hidden", "hidden-size"}, {"experts", "num-experts"}, {"top-k", "num-topk"}})
    flags[flag] = std::to_string(row.count(column));
  for (const std::string half : {"dispatch", "combine"}) {
    const auto time = [&](const char* column) { return Microseconds(numbers.real(row.text(half + column))); };
    flags["dtype"] = half == "dispatch" ? "fp8-block" : "bf16";
    if (is_normal) flags["sms"] = std::to_string(row.count(half + "-sms"));
    file.add({place, "moe-" + half, flags, is_normal ? time("-transmit-us") + time("-notify-us") : time("-avg-t-us")});
  }
}

}  // namespace

void read_aiconfigurator_table(std::string_view text, MeasurementFile& file) {
  const CsvTable table = parse_csv(text, file.path, "op-name");
  if (table.rows.empty()) fail("{}: the table has a header and no rows", file.path);
  file.formats.insert("aiconfigurator");
  const Numbers numbers(table,
                        [](const std::string& column) { return column == "latency" || column.ends_with("-us"); });
  const KernelOf usual = usual_kernels(table);
  for (const CsvRow& cells : table.rows) {
    const TableRow row(table, cells);
    Measurement result{.place = fmt::format("{}:{}", file.path, cells.line)};
    if (row.text("device") != file.hardware) file.name_hardware(row.text("device"));
    if (row.text("kernel-source") == "deepep") {
      at_place(result.place, [&] { read_deepep(row, numbers, result.place, file); });
      continue;
    }
    if (const Objection cause = at_place(result.place, [&] { return read_query(row, usual, result); })) {
      file.set_aside(*cause, result.place);
      continue;
    }
    result.time =
        at_place(result.place + ": latency", [&] { return Seconds(1e-3 * numbers.real(row.text("latency"))); });
    file.add(std::move(result));
  }
}

}  // namespace fusesim
