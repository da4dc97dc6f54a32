#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/run.hpp"
#include "fusesim/models/kernel_kinds/attention.hpp"
#include "fusesim/models/llm/step.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"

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

/// Runs a step, and keeps its buffers by the end of their names.
struct Ran {
  explicit Ran(const std::string& line) : query(query_of(line)) {
    const auto fill = [this, random = kernels::random_inputs(1)](int rank, const Buffer& buffer,
                                                                 const kernels::Matrix& into) {
      random(rank, buffer, into);
      buffers[{rank, buffer.name}] = rows_of(into);
    };
    const auto keep = [this](const kernels::Output& output) {
      buffers[{output.rank, output.buffer.name}] = rows_of(output.values);
      return kernels::Verdict{};
    };
    verdict =
        run_schedules({query, {&query.op->schedules.back()}, fill, keep, 1}, *kernels::open_backend("cpu", Seconds(60)))
            .front()
            .verdict;
  }

  const Rows& of(const std::string& name, int rank = 0) const {
    return buffers.at({rank, step_in(query).kinds[0].name + " " + name});
  }

  Query query;
  std::map<std::pair<int, std::string>, Rows> buffers;
  kernels::Verdict verdict;
};

Doubles times(std::span<const Doubles> weight, const Doubles& token) {
  Doubles result;
  for (const Doubles& row : weight) result.push_back(std::inner_product(row.begin(), row.end(), token.begin(), 0.0));
  return result;
}

void add(Doubles& sum, const Doubles& term, double factor = 1) {
  std::ranges::transform(sum, term, sum.begin(), [&](double a, double b) { return a + factor * b; });
}

Doubles normed(Doubles token, const Doubles& weight) {
  const double root = std::sqrt(
      std::inner_product(token.begin(), token.end(), token.begin(), 0.0) / static_cast<double>(token.size()) + 1e-6);
  std::ranges::transform(token, weight, token.begin(), [&](double a, double b) { return a * b / root; });
  return token;
}

Doubles mlp(std::span<const Doubles> up, std::span<const Doubles> down, const Doubles& token) {
  Doubles wide = times(up, token);
  const size_t width = wide.size() / 2;
  for (size_t at = 0; at < width; ++at) wide[at] *= wide[width + at] / (1 + std::exp(-wide[at]));
  return times(down, wide);
}

/// Computes attention with the ranks' heads side by side, as one device would have them.
Rows attend_unsharded(const Ran& ran, std::span<const Doubles> tokens) {
  const ModelStep& step = step_in(ran.query);
  const int64_t own = step.heads() * 8;
  const int64_t cached = step.key_heads() * 8;
  std::vector<Doubles> operands(3);
  Rows out_weight(64);
  for (size_t at = 0; at < tokens.size() * step.tp; ++at) {
    const Doubles all = times(ran.of("qkv weight", static_cast<int>(at % step.tp)), tokens[at / step.tp]);
    operands[0].insert(operands[0].end(), all.begin(), all.begin() + own);
    operands[1].insert(operands[1].end(), all.begin() + own, all.end() - cached);
    operands[2].insert(operands[2].end(), all.end() - cached, all.end());
  }
  for (int at = 0; at < 64 * step.tp; ++at)
    std::ranges::copy(ran.of("attention-out weight", at % step.tp)[at / step.tp],
                      std::back_inserter(out_weight[at / step.tp]));
  const Doubles attended = plain_attention({2, 8, 8, 8, 4, 8, 8, step.model.window}, operands).front();
  Rows results;
  for (auto token = attended.begin(); token != attended.end(); token += 64)
    results.push_back(times(out_weight, {token, token + 64}));
  return results;
}

void add_feed_forward(const Ran& ran, int rank, int64_t own_row, const Doubles& token, Doubles& sum) {
  const ModelStep& step = step_in(ran.query);
  const Routing* routing = step.kinds[0].routing.get();
  for (int each = 0; routing == nullptr && each < step.tp; ++each)
    add(sum, mlp(ran.of("mlp-up weight", each), ran.of("mlp-down weight", each), token));
  for (int pick = 0; routing != nullptr && pick < routing->picks(); ++pick) {
    const Slot slot = routing->slot(rank, own_row, pick);
    const auto slot_weights = [&](const char* name) {
      return std::span(ran.of(name, slot.rank)).subspan(64 * static_cast<size_t>(slot.index), 64);
    };
    add(sum, mlp(slot_weights("experts w_gate_up"), slot_weights("experts w_down"), token),
        routing->gate(rank, own_row, pick));
  }
}

/// `flags` must give either tensor parallelism within one replica, or one rank per replica.
void expect_unsharded_numbers(const std::string& model, const std::string& flags) {
  const Ran ran(fmt::format("model --config {} --dtype fp32 --batch 2 --seq 8 {}",
                            source_path("examples/tiny-" + model + ".json"), flags));
  const ModelStep& step = step_in(ran.query);
  EXPECT_EQ(ran.verdict.first_wrong, "") << flags;
  for (int rank = 0; rank < step.tp * step.dp; ++rank) {
    const auto first = static_cast<size_t>(rank / step.tp) * 16;
    Ran own = ran;
    if (step.tp == 1) {
      for (const char* name : {" qkv weight", " attention-out weight"})
        own.buffers[{0, step.kinds[0].name + name}] = ran.of(name + 1, rank);
    }
    const Rows attended = attend_unsharded(own, std::span(ran.of("x")).subspan(first, 16));
    const Rows& got = ran.of("out", rank);
    for (size_t row = 0; row < got.size(); ++row) {
      const size_t token = row + (step.is_sequence_parallel ? rank % step.tp * got.size() : 0);
      Doubles residual = ran.of("residual")[first + token];
      add(residual, attended[token]);
      add_feed_forward(ran, rank, static_cast<int64_t>(row), normed(residual, ran.of("attention-out norm weight")[0]),
                       residual);
      EXPECT_THAT(
          got[row],
          testing::Pointwise(testing::DoubleNear(1e-4),
                             normed(residual, ran.of(step.ep > 1 ? "experts norm weight" : "mlp-down norm weight")[0])))
          << flags;
    }
  }
}

TEST(Layers, GiveTheUnshardedNumbersUnderTensorParallelism) {
  for (const char* flags :
       {"--tp 1", "--tp 2", "--tp 4 --fusions all-reduce=chunked", "--tp 4 --sequence-parallel yes"})
    expect_unsharded_numbers("dense", flags);
}

TEST(Layers, GiveTheUnshardedNumbersUnderExpertParallelism) {
  for (const char* flags : {"--dp 4 --ep 4", "--tp 2 --ep 2 --fusions experts=fused"})
    expect_unsharded_numbers("moe", flags);
}

TEST(LayerProperty, EveryStepKeepsItsPromises) {
  for_all([] {
    const std::string line = draw_step() + draw_one({"", " --dtype fp32", " --dtype fp8 --kv-dtype fp8"});
    expect(Ran(line).verdict.wrong == 0, line);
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
