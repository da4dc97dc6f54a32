#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include <complex>
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/run.hpp"
#include "fusesim/models/kernel_kinds/attention.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"

// `run` compares a model with the same graph on one rank. These tests hold that graph to plain loops and to calculus.

namespace fusesim::test {
namespace {

using Rows = std::vector<Doubles>;

Rows rows_of(const kernels::Matrix& matrix) {
  Rows rows(matrix.rows, Doubles(matrix.columns));
  for (int64_t at = 0; at < matrix.rows * matrix.columns; ++at)
    rows[at / matrix.columns][at % matrix.columns] =
        kernels::value_at(matrix, at / matrix.columns, at % matrix.columns);
  return rows;
}

using ChangeInput = std::function<void(int rank, const Buffer&, const kernels::Matrix&)>;

/// Runs a step, and keeps the inputs and the results of its first rank.
struct Ran {
  explicit Ran(const std::string& line, const ChangeInput& change = {}) : query(query_of(line)) {
    const auto fill = [&, random = kernels::random_inputs(1)](int rank, const Buffer& buffer,
                                                              const kernels::Matrix& into) {
      random(rank, buffer, into);
      if (change) change(rank, buffer, into);
      if (rank == 0) buffers[buffer.name] = rows_of(into);
    };
    const auto keep = [this](const kernels::Output& output) {
      if (output.rank == 0 && output.buffer.role == Buffer::Role::output)
        buffers[output.buffer.name] = rows_of(output.values);
      return kernels::Verdict{};
    };
    verdict =
        run_schedules({query, {&query.op->schedules.back()}, fill, keep, 1}, *kernels::open_backend("cpu", Seconds(60)))
            .front()
            .verdict;
  }

  Query query;
  std::map<std::string, Rows> buffers;
  kernels::Verdict verdict;
};

std::string tiny(const std::string& model, const std::string& flags) {
  return fmt::format("model --config {} --dtype fp32 {}", source_path("examples/tiny-" + model + ".json"), flags);
}

/// The forward pass of tiny-moe, tiny-gemma or tiny-gpt2 on one sequence, in plain loops.
class PlainModel {
 public:
  explicit PlainModel(const Ran& ran) : ran_(ran) {}

  Doubles mixtral() {
    Rows x = embed("model.embed_tokens", 1);
    for (int layer = 0; layer < 2; ++layer) {
      prefix_ = fmt::format("model.layers.{}.", layer);
      auto [q, k, v] = heads(times(norm(x, "input_layernorm"), "self_attn.qkv_proj"), 64);
      add(x, times(attend(rotate(q, 1e4), rotate(k, 1e4), v, 5, 1), "self_attn.o_proj"));
      add(x, experts(norm(x, "post_attention_layernorm")));
    }
    prefix_ = "";
    return times(norm(x, "model.norm"), "lm_head").back();
  }

  Doubles gemma() {
    Rows x = embed("model.embed_tokens", std::sqrt(48));
    for (int layer = 0; layer < 3; ++layer) {
      prefix_ = fmt::format("model.layers.{}.", layer);
      const double base = layer < 2 ? 1e4 : 1e6;
      auto [q, k, v] = heads(times(norm(x, "input_layernorm", 1), "self_attn.qkv_proj"), 32);
      const Rows attended =
          attend(rotate(norm(q, "self_attn.q_norm", 1), base), rotate(norm(k, "self_attn.k_norm", 1), base), v,
                 layer < 2 ? 5 : 0, std::sqrt(8.0 / 12));
      add(x, norm(times(attended, "self_attn.o_proj"), "post_attention_layernorm", 1));
      const Rows inner = activate(times(norm(x, "pre_feedforward_layernorm", 1), "mlp.gate_up_proj"), gelu, true);
      add(x, norm(times(inner, "mlp.down_proj"), "post_feedforward_layernorm", 1));
    }
    prefix_ = "";
    const Rows logits = times(norm(x, "model.norm", 1), "model.embed_tokens");
    return activate(
               logits, [](double logit) { return 30 * std::tanh(logit / 30); }, false)
        .back();
  }

  Doubles gpt2() {
    Rows x = embed("transformer.wte", 1);
    for (size_t at = 0; at < x.size() * 32; ++at)
      x[at / 32][at % 32] += weight("transformer.wpe.weight")[at % 32][at / 32];
    for (int layer = 0; layer < 2; ++layer) {
      prefix_ = fmt::format("transformer.h.{}.", layer);
      auto [q, k, v] = heads(times(norm(x, "ln_1"), "attn.c_attn"), 32);
      add(x, times(attend(q, k, v, 0, 1), "attn.c_proj"));
      add(x, times(activate(times(norm(x, "ln_2"), "mlp.c_fc"), gelu, false), "mlp.c_proj"));
    }
    prefix_ = "";
    return times(norm(x, "transformer.ln_f"), "transformer.wte").back();
  }

 private:
  static double silu(double x) { return x / (1 + std::exp(-x)); }
  static double gelu(double x) { return x / (1 + std::exp(-1.5957691216 * x * (1 + 0.044715 * x * x))); }

  const Rows& weight(const std::string& name) const { return ran_.buffers.at(prefix_ + name); }
  bool has_bias(const std::string& module) const { return ran_.buffers.contains(prefix_ + module + ".bias"); }

  static void add(Rows& sum, const Rows& term, double factor = 1) {
    for (size_t row = 0; row < sum.size(); ++row)
      std::ranges::transform(sum[row], term[row], sum[row].begin(), [&](double a, double b) { return a + factor * b; });
  }

  Rows embed(const std::string& module, double factor) const {
    Rows x;
    for (const Doubles& token : ran_.buffers.at("tokens")) {
      Doubles& row = x.emplace_back();
      for (const Doubles& feature : weight(module + ".weight")) row.push_back(factor * feature[std::llround(token[0])]);
    }
    return x;
  }

  /// A stack of experts has one's rows after another's.
  Rows times(const Rows& x, const std::string& module, size_t expert = 0) const {
    const Rows& matrix = weight(module + ".weight");
    Rows y(x.size(), has_bias(module) ? weight(module + ".bias")[0] : Doubles(matrix[0].size()));
    for (size_t at = 0; at < y.size() * y[0].size(); ++at) {
      const size_t row = at / y[0].size();
      for (size_t depth = 0; depth < x[0].size(); ++depth)
        y[row][at % y[0].size()] += x[row][depth] * matrix[expert * x[0].size() + depth][at % y[0].size()];
    }
    return y;
  }

  Rows norm(Rows x, const std::string& module, double offset = 0) const {
    const Doubles& gain = weight(module + ".weight")[0];
    const auto width = std::ssize(gain);
    for (Doubles& row : x) {
      for (auto run = row.begin(); run != row.end(); run += width) {
        const double mean = has_bias(module) ? std::accumulate(run, run + width, 0.0) / real(width) : 0;
        const double root = std::sqrt(std::inner_product(run, run + width, run, 0.0) / real(width) - mean * mean +
                                      (has_bias(module) ? 1e-5 : 1e-6));
        for (int64_t at = 0; at < width; ++at)
          run[at] =
              (run[at] - mean) / root * (offset + gain[at]) + (has_bias(module) ? weight(module + ".bias")[0][at] : 0);
      }
    }
    return x;
  }

  static std::array<Rows, 3> heads(const Rows& all, int64_t queries) {
    std::array<Rows, 3> parts;
    for (const Doubles& row : all) {
      const int64_t keys = (std::ssize(row) - queries) / 2;
      parts[0].emplace_back(row.begin(), row.begin() + queries);
      parts[1].emplace_back(row.begin() + queries, row.end() - keys);
      parts[2].emplace_back(row.end() - keys, row.end());
    }
    return parts;
  }

  /// Heads are 8 wide.
  static Rows rotate(Rows x, double base) {
    for (size_t position = 0; position < x.size(); ++position) {
      Doubles& row = x[position];
      for (size_t at = 0; at < row.size(); at += at % 4 == 3 ? 5 : 1) {
        const std::complex turned =
            std::complex(row[at], row[at + 4]) *
            std::polar(1.0, static_cast<double>(position) / std::pow(base, static_cast<double>(at % 4) / 4));
        std::tie(row[at], row[at + 4]) = std::pair(turned.real(), turned.imag());
      }
    }
    return x;
  }

  static Rows attend(Rows q, const Rows& k, const Rows& v, int64_t window, double factor) {
    std::vector<Doubles> flat(3);
    for (size_t row = 0; row < q.size(); ++row) {
      for (const double value : q[row]) flat[0].push_back(factor * value);
      std::ranges::copy(k[row], std::back_inserter(flat[1]));
      std::ranges::copy(v[row], std::back_inserter(flat[2]));
    }
    const int64_t count = std::ssize(q);
    const Doubles out =
        plain_attention({1, count, count, std::ssize(q[0]) / 8, std::ssize(k[0]) / 8, 8, 8, window}, flat)[0];
    for (size_t at = 0; at < out.size(); ++at) q[at / q[0].size()][at % q[0].size()] = out[at];
    return q;
  }

  static Rows activate(Rows x, double (*function)(double), bool is_gated) {
    for (Doubles& row : x) {
      const size_t width = row.size() / (is_gated ? 2 : 1);
      for (size_t at = 0; at < width; ++at) row[at] = function(row[at]) * (is_gated ? row[width + at] : 1);
      row.resize(width);
    }
    return x;
  }

  Rows experts(Rows x) const {
    const Routing& routing = *step_in(ran_.query).kinds[0].experts.routing;
    for (int64_t token = 0; token < std::ssize(x); ++token) {
      const Doubles scores = times({x[token]}, "block_sparse_moe.gate")[0];
      const std::array chosen{routing.slot(0, token, 0).index, routing.slot(0, token, 1).index};
      Rows sum{Doubles(x[0].size())};
      for (const int expert : chosen) {
        const Rows inner = activate(times({x[token]}, "block_sparse_moe.experts.gate_up_proj", expert), silu, true);
        add(sum, times(inner, "block_sparse_moe.experts.down_proj", expert),
            std::exp(scores[expert]) / (std::exp(scores[chosen[0]]) + std::exp(scores[chosen[1]])));
      }
      x[token] = sum[0];
    }
    return x;
  }

  const Ran& ran_;
  std::string prefix_;
};

TEST(Models, GiveTheLogitsOfPlainLoops) {
  for (const auto& [model, logits] :
       {std::pair{"moe", &PlainModel::mixtral}, {"gemma", &PlainModel::gemma}, {"gpt2", &PlainModel::gpt2}}) {
    const Ran ran(tiny(model, "--tp 1 --batch 1 --seq 9"));
    PlainModel plain(ran);
    EXPECT_THAT(ran.buffers.at("logits")[0], testing::Pointwise(testing::DoubleNear(1e-4), (plain.*logits)())) << model;
  }
}

TEST(Models, GiveTheLossOfTransformers) {
  // tests/reference/compare_with_transformers.py prints these, from transformers 5.27 on the same random inputs.
  for (const auto& [model, loss] : {std::pair{"dense", 6.036752},
                                    {"gemma", 3.516494},
                                    {"olmo2", 3.633191},
                                    {"cohere", 4.120549},
                                    {"granite", 4.849288},
                                    {"phi", 6.380053}})
    EXPECT_NEAR(Ran(tiny(model, "--tp 1 --phase train --batch 1 --seq 9")).buffers.at("loss").back()[0], loss, 1e-4)
        << model;
}

TEST(Models, DecodeWhatTheyPrefill) {
  const Scratch scratch;
  const std::string latent = scratch.write("config.json", R"({"model_type": "deepseek_v3", "num_hidden_layers": 2,
      "first_k_dense_replace": 2, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 64,
      "kv_lora_rank": 32, "qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 8, "n_routed_experts": 2,
      "num_experts_per_tok": 1})");
  // Word 0 is embedded as zeros, so it leaves zeros in every layer's cache. Word 1 follows it.
  const ChangeInput zeros_then_a_word = [](int /*unused*/, const Buffer& buffer, const kernels::Matrix& into) {
    for (int64_t at = 0; at < into.rows * into.columns; ++at) {
      const auto [row, column] = std::div(at, into.columns);
      if (buffer.name == "tokens") kernels::set_value(into, row, column, row + 1 == into.rows ? 1 : 0);
      if (buffer.name.find("cached") != std::string::npos ||
          (buffer.name == "model.embed_tokens.weight" && column == 0))
        kernels::set_value(into, row, column, 0);
    }
  };
  for (const std::string& config : {latent, source_path("examples/tiny-gemma.json")}) {
    const auto logits = [&](const char* phase) {
      const Ran ran(fmt::format("model --config {} --dtype fp32 --tp 1 --batch 1 --seq 3 --phase {}", config, phase),
                    zeros_then_a_word);
      return ran.buffers.at("logits")[0];
    };
    EXPECT_THAT(logits("decode"), testing::Pointwise(testing::DoubleNear(1e-4), logits("prefill"))) << config;
  }
}

TEST(Models, HaveTheGradientsThatDifferencesGive) {
  for (const char* model : {"latent", "gemma", "gpt2", "gpt-oss", "olmo2", "granite"}) {
    const std::string line = tiny(model, "--tp 1 --phase train --batch 1 --seq 5");
    const Ran ran(line);
    // All weights move at once, each along a direction of its own and by a share of its size.
    const auto direction = [](const Buffer& buffer, int64_t at) {
      return buffer.magnitude * std::sin(1.7 * real(at) + real(std::ssize(buffer.name)));
    };
    double slope = 0;
    const auto loss_at = [&](double step) {
      slope = 0;
      const Ran moved(line, [&](int /*unused*/, const Buffer& buffer, const kernels::Matrix& into) {
        for (int64_t at = 0; ran.buffers.contains("d " + buffer.name) && at < into.rows * into.columns; ++at) {
          const auto [row, column] = std::div(at, into.columns);
          kernels::set_value(into, row, column, kernels::value_at(into, row, column) + step * direction(buffer, at));
          slope += ran.buffers.at("d " + buffer.name)[row][column] * direction(buffer, at);
        }
      });
      double sum = 0;
      for (size_t token = 0; token < 5; ++token)
        sum += moved.buffers.at("loss")[token][0] * ran.buffers.at("d loss")[token][0];
      return sum;
    };
    const double difference = (loss_at(5e-4) - loss_at(-5e-4)) / 1e-3;
    EXPECT_NEAR(difference, slope, 5e-3 + 2e-3 * std::abs(slope)) << model;
    EXPECT_GT(std::abs(slope), 0.1) << model;
  }
}

TEST(Models, AreWrongIfOneRankHasOtherWeights) {
  // Each op still does right by its inputs, so only the comparison with the unsharded model sees it.
  const Ran ran(tiny("dense", "--tp 1 --dp 2 --phase train --batch 1 --seq 8"),
                [](int rank, const Buffer& buffer, const kernels::Matrix& into) {
                  if (rank == 0 && buffer.name == "model.norm.weight")
                    kernels::set_value(into, 0, 0, kernels::value_at(into, 0, 0) + 0.01);
                });
  EXPECT_THAT(ran.verdict.first_wrong, HasSubstr("from the unsharded model's"));
}

class ServedFamily : public testing::TestWithParam<const char*> {};

TEST_P(ServedFamily, GivesTheUnshardedNumbersInTheEnginesLayouts) {
  for (const char* layout :
       {"--tp 2 --ep 2 --phase mixed --prefill-tokens 5 --fusions two-batch",
        "--tp 2 --engine vllm --fusions split-batch",
        "--dp 2 --ep 2 --engine sglang --phase decode --draft-tokens 2 --accepted 2",
        "--dp 4 --ep 4 --phase decode --fusions two-batch --dispatch low-latency",
        "--dp 2 --ep 2 --phase decode --fusions single-batch", "--tp 2 --dp 2 --ep 2 --engine vllm --phase decode"}) {
    const std::string line = fmt::format("model --config {} --dtype fp32 --batch 2 --seq 9 {}",
                                         source_path(fmt::format("tests/configs/{}.json", GetParam())), layout);
    EXPECT_EQ(Ran(line).verdict.first_wrong, "") << line;
  }
}

INSTANTIATE_TEST_SUITE_P(Models, ServedFamily,
                         testing::Values("compressed", "gated-delta", "gemma4", "kimi", "mamba", "mimo", "minimax",
                                         "sparse"));

TEST(Models, GiveTheUnshardedNumbersInRareLayouts) {
  for (const std::string& line :
       {tiny("dense", "--tp 8 --phase train --batch 1 --seq 8 --sequence-parallel yes"),
        "model --tp 2 --phase train --batch 1 --seq 8 --dtype fp32 --config " +
            source_path("tests/configs/sparse.json"),
        tiny("olmo2", "--tp 4 --phase train --batch 1 --seq 8"),
        tiny("phi", "--tp 2 --pp 2 --batch 2 --seq 8 --fusions fused"),
        tiny("latent", "--ep 5 --shared-ranks 1 --batch 2 --seq 4"),
        tiny("moe", "--ep 4 --redundant 4 --routing zipf:1 --batch 5 --seq 4 --micro-batches 2 --fusions dual-batch"),
        tiny("gpt-oss", "--tp 4 --ep 2 --phase train --batch 1 --seq 8 --fusions experts=chunked"),
        tiny("dense", "--tp 2 --cp 2 --engine megatron --batch 1 --seq 8 --recompute selective"),
        tiny("gemma", "--tp 1 --cp 2 --dp 2 --zero 3 --shard-group 2 --engine torchtitan --batch 1 --seq 8"),
        tiny("dense", "--tp 1 --pp 2 --virtual-stages 2 --phase train --batch 3 --micro-batches 3 --seq 4"),
        tiny("dense", "--tp 1 --dp 2 --pp 3 --pipeline zero-bubble --phase train --batch 4 --micro-batches 4 --seq 4"),
        tiny("moe", "--ep 2 --phase train --batch 3 --micro-batches 3 --seq 4 --fusions experts=dual-batch"),
        tiny("gemma", "--tp 2 --dp 3 --pp 3 --fsdp yes --phase train --batch 3 --seq 4")})
    EXPECT_EQ(Ran(line).verdict.first_wrong, "") << line;
}

TEST(ModelProperty, EveryLayoutGivesTheUnshardedNumbers) {
  for_all([] {
    // A run takes about a second, so only some draws are used.
    if (draw(0, 15) > 0) return;
    const std::string line = draw_step() + draw_one({" --dtype fp32", "", " --dtype fp8 --kv-dtype fp8"});
    const Ran ran(line);
    expect(ran.verdict.wrong == 0, line + ": " + ran.verdict.first_wrong);
  });
}

TEST(PlainAttention, HasTheGradientsThatDifferencesGive) {
  const AttentionShape shape{1, 3, 4, 2, 1, 2, 3, 2};
  std::vector<Doubles> operands{Doubles(12), Doubles(8), Doubles(12), Doubles(18)};
  for (Doubles& operand : operands)
    std::ranges::generate(operand,
                          [at = static_cast<double>(operand.size())]() mutable { return std::sin(at += 1.7); });
  const auto loss = [&](const std::vector<Doubles>& moved) {
    const Doubles out = plain_attention(shape, {moved[0], moved[1], moved[2]}).front();
    return std::inner_product(out.begin(), out.end(), moved[3].begin(), 0.0);
  };
  const std::vector<Doubles> gradients = plain_attention(shape, operands);
  for (size_t which = 0; which < 3; ++which) {
    for (size_t at = 0; at < operands[which].size(); ++at) {
      std::vector<Doubles> moved = operands;
      moved[which][at] += 1e-6;
      EXPECT_NEAR((loss(moved) - loss(operands)) / 1e-6, gradients[which][at], 1e-4);
    }
  }
}

}  // namespace
}  // namespace fusesim::test
