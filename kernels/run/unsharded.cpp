#include "fusesim/kernels/run/unsharded.hpp"

#include <cstring>

#include "fusesim/base/text.hpp"
#include "fusesim/kernels/cpu/cpu_executor.hpp"
#include "fusesim/models/operands/shard.hpp"

namespace fusesim::kernels {
namespace {

/// The root-mean-square error of a shard may be this many times that of the unsharded kernels, or than one rounding.
constexpr double most_error_ratio = 8;
constexpr Seconds longest_silence{600};

/// Calls `visit(row, column, whole index)` for each element that is no padding.
template <typename Visit>
void for_each_element(const Buffer& buffer, const Visit& visit) {
  for (int64_t at = 0; at < buffer.rows * buffer.columns; ++at) {
    if (const int64_t index = buffer.shard->whole_index(at); index != Shard::nowhere)
      visit(at / buffer.columns, at % buffer.columns, index);
  }
}

class UnshardedRun {
 public:
  UnshardedRun(const Program& whole, const Programs& programs, const InputOf& input_of)
      : programs_{whole}, inputs_(whole.buffers.size()) {
    const std::map<std::string, Doubles> given = assemble_inputs(programs, input_of);
    const auto executor = make_cpu_executor(programs_, nullptr, longest_silence);
    for (int number = 0; number < std::ssize(whole.buffers); ++number) {
      const Buffer& buffer = whole.buffers[number];
      if (buffer.role != Buffer::Role::input) continue;
      const Matrix own = (inputs_[number] = host_tensor(buffer.rows, buffer.columns, buffer.dtype)).view;
      const Doubles& values = given.at(buffer.shard->tensor);
      for_each_element(buffer,
                       [&](int64_t row, int64_t column, int64_t index) { set_value(own, row, column, values[index]); });
      executor->write(0, number, own);
    }
    executor->run(false);
    const InputOf own_inputs = [&](int /*unused*/, int number) { return inputs_[number].view; };
    Expectations expectations(programs_, own_inputs);
    for (const Promise& promise : whole.promises) {
      if (whole.buffers[promise.region.buffer].role == Buffer::Role::output)
        keep(promise, executor->read(0, promise.region.buffer).view, expectations);
    }
  }

  void compare(const Buffer& buffer, const Matrix& got, int rank, Verdict& verdict) const {
    const Result& wanted = results_.at(buffer.shard->tensor);
    double count = 0;
    double squares = 0;
    double own_squares = 0;
    for_each_element(buffer, [&](int64_t row, int64_t column, int64_t index) {
      ++count;
      squares += std::pow(value_at(got, row, column) - wanted.values[index], 2);
      own_squares += wanted.squared_errors[index];
    });
    if (count == 0) return;
    // A few elements say little about the error, so the whole tensor's counts too, and that of all results.
    const double usual = std::sqrt(
        std::max({own_squares / count, wanted.mean_squared_error, wanted.mean_square * squared_shares_ / elements_}));
    const int64_t compared = verdict.compared;
    verdict.compare(std::sqrt(squares / count), 0, most_error_ratio * usual, [&] {
      return fmt::format("the root-mean-square distance of rank {}'s {} from the unsharded model's", rank, buffer.name);
    });
    verdict.elements += std::llround(count);
    verdict.compared = compared + std::llround(count);
  }

 private:
  struct Result {
    Doubles values;
    Doubles squared_errors;  ///< Those of the unsharded kernels, and of one more rounding.
    double mean_squared_error = 0;
    double mean_square = 0;
  };

  static std::map<std::string, Doubles> assemble_inputs(const Programs& programs, const InputOf& input_of) {
    std::map<std::string, Doubles> tensors;
    for (int rank = 0; rank < std::ssize(programs); ++rank) {
      for (int number = 0; number < std::ssize(programs[rank].buffers); ++number) {
        const Buffer& buffer = programs[rank].buffers[number];
        if (buffer.role != Buffer::Role::input) continue;
        Doubles& values = tensors.try_emplace(buffer.shard->tensor, buffer.shard->elements).first->second;
        const Matrix own = input_of(rank, number);
        for_each_element(
            buffer, [&](int64_t row, int64_t column, int64_t index) { values[index] = value_at(own, row, column); });
      }
    }
    return tensors;
  }

  void keep(const Promise& promise, const Matrix& got, Expectations& expectations) {
    const Buffer& buffer = programs_.front().buffers[promise.region.buffer];
    Result& result =
        results_[buffer.shard->tensor] = {Doubles(buffer.shard->elements), Doubles(buffer.shard->elements)};
    for_each_element(buffer, [&](int64_t row, int64_t column, int64_t index) {
      const double value = result.values[index] = expectations.of(promise, buffer.dtype, row, column).value;
      result.squared_errors[index] =
          std::pow(value_at(got, row, column) - value, 2) + std::pow(rounding_error(buffer.dtype, value), 2);
      result.mean_squared_error += result.squared_errors[index] / real(buffer.shard->elements);
      result.mean_square += value * value / real(buffer.shard->elements);
    });
    elements_ += real(buffer.shard->elements);
    if (result.mean_square > 0)
      squared_shares_ += real(buffer.shard->elements) * std::min(result.mean_squared_error / result.mean_square, 1.0);
  }

  Programs programs_;
  std::vector<Tensor> inputs_;
  std::map<std::string, Result> results_;
  double elements_ = 0;
  double squared_shares_ = 0;  ///< The sum over all those of their tensor's relative error, squared.
};

}  // namespace

InputOf handed_on_values(const Programs& programs, Executor& executor, Backend& backend) {
  const auto for_each_buffer = [&](int64_t rank, const auto& visit) {
    for (int number = 0; number < std::ssize(programs[rank].buffers); ++number) {
      if (programs[rank].buffers[number].is_handed_on) visit(number, programs[rank].buffers[number]);
    }
  };
  std::string own;
  for (auto rank = static_cast<int>(executor.own_ranks().begin); rank < executor.own_ranks().end; ++rank) {
    for_each_buffer(rank, [&](int number, const Buffer& /*unused*/) {
      const Tensor values = executor.read(rank, number);
      own.append(reinterpret_cast<const char*>(values.view.data), values.view.bytes());
    });
  }
  const std::string all = join(backend.exchange(own), "");
  const auto values = std::make_shared<std::map<std::pair<int, int>, Tensor>>();
  const char* next = all.data();
  for (int rank = 0; rank < std::ssize(programs); ++rank) {
    for_each_buffer(rank, [&](int number, const Buffer& buffer) {
      const Matrix copy = ((*values)[{rank, number}] = host_tensor(buffer.rows, buffer.columns, buffer.dtype)).view;
      std::memcpy(copy.data, std::exchange(next, next + copy.bytes()), copy.bytes());
    });
  }
  return [values](int rank, int number) { return values->at({rank, number}).view; };
}

Verdict compare_with_unsharded(const Program& whole, const Programs& programs, Executor& executor,
                               const InputOf& input_of) {
  const UnshardedRun reference(whole, programs, input_of);
  Verdict verdict;
  for (auto rank = static_cast<int>(executor.own_ranks().begin); rank < executor.own_ranks().end; ++rank) {
    for (int number = 0; number < std::ssize(programs[rank].buffers); ++number) {
      const Buffer& buffer = programs[rank].buffers[number];
      if (buffer.role == Buffer::Role::output)
        reference.compare(buffer, executor.read(rank, number).view, rank, verdict);
    }
  }
  return verdict;
}

}  // namespace fusesim::kernels
