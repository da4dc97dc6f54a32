#include "fusesim/kernels/verify/expected.hpp"

#include "fusesim/base/random.hpp"

// NOLINTBEGIN(misc-no-recursion): a stage is worked out from the stages before it.

namespace fusesim::kernels {
namespace {

/// The relative error of a few fp32 operations, with a fast exponential or inverse square root among them.
constexpr double arithmetic_error = 0x1p-18;
/// Scaled terms are rounded before they are scaled, and again at each rank that sums some of them.
constexpr int roundings_of_scaled_terms = 4;

uint64_t word(double value) { return static_cast<uint64_t>(static_cast<int64_t>(value)); }

double rounded(DType dtype, double value) { return decode(dtype, encode(dtype, static_cast<float>(value))); }

bool exceeds(DType dtype, double size) {
  return bytes_of(dtype) < 4 && !is_integer(dtype) && size > largest_value(dtype);
}

double at(const std::vector<double>& errors, int64_t column) { return errors.empty() ? 0 : errors[column]; }

}  // namespace

double rounding_error(DType dtype, double size) {
  if (is_integer(dtype)) return 0;
  if (!std::isfinite(size)) return 0;
  const int exponent = size == 0 ? -200 : std::ilogb(size);
  if (dtype == DType::fp32) return std::ldexp(1, std::max(exponent, -126) - 24);
  if (dtype == DType::hif8) return std::ldexp(1, std::max(exponent - hif8_mantissa_bits(exponent), -22) - 1);
  const SmallFloat format = small_float(dtype);
  return std::ldexp(1, std::max(exponent, 1 - format.bias) - format.mantissa_bits - 1);
}

Expectations::Expectations(const Programs& programs, const InputOf& input_of, InputOf handed_on)
    : programs_(programs), input_of_(input_of), handed_on_(std::move(handed_on)) {
  std::set<int> operands;
  for (const Task& task : programs.front().tasks) {
    if (const auto* gemm = std::get_if<Gemm>(&task.work)) {
      for (const Product& each : gemm->products) operands.insert(each.input.buffer);
    }
  }
  for (const Program& program : programs) {
    for (const Task& task : program.tasks) {
      const auto* transfer = std::get_if<Transfer>(&task.work);
      if (transfer == nullptr || transfer->dtype == program.buffers[transfer->source.buffer].dtype) continue;
      (operands.contains(transfer->target.buffer) ? wires_of_operands_ : wires_of_sums_).insert(transfer->dtype);
    }
  }
}

const Expectations::Row& Expectations::row_of(int rank, int buffer, int64_t row) {
  const Buffer& shape = programs_[rank].buffers[buffer];
  Row& result = rows_.try_emplace({rank, buffer}, shape.rows).first->second[row];
  if (!result.values.empty()) return result;
  result.values.resize(shape.columns);
  if (shape.role == Buffer::Role::input || (shape.is_handed_on && handed_on_)) {
    const Matrix input = (shape.is_handed_on ? handed_on_ : input_of_)(rank, buffer);
    for (int64_t column = 0; column < shape.columns; ++column) result.values[column] = value_at(input, row, column);
  } else {
    work_out_stage(rank, buffer, row, result);
  }
  for (int64_t column = 0; column < shape.columns; ++column) {
    const double value = result.values[column];
    result.mean_square += value * value / static_cast<double>(shape.columns);
    result.largest = std::max(result.largest, std::abs(value));
    result.largest_worst = std::max(result.largest_worst, at(result.worst, column));
    result.mean_worst += std::pow(at(result.worst, column), 2) / static_cast<double>(shape.columns);
  }
  result.mean_worst = std::sqrt(result.mean_worst);
  return result;
}

void Expectations::work_out_stage(int rank, int buffer, int64_t number, Row& row) {
  const Buffer& shape = programs_[rank].buffers[buffer];
  const auto [entry, is_new] = promises_.try_emplace({rank, buffer}, shape.rows);
  for (size_t index = 0; is_new && index < programs_[rank].promises.size(); ++index) {
    const Promise& promise = programs_[rank].promises[index];
    if (promise.region.buffer != buffer) continue;
    for (int64_t each = promise.region.rows.begin; each < promise.region.rows.end; ++each)
      entry->second[each].push_back(&promise);
  }
  row.worst.resize(shape.columns);
  row.likely.resize(shape.columns);
  for (const Promise* promise : entry->second[number]) {
    const Region& box = promise->region;
    for (int64_t column = box.columns.begin; column < box.columns.end; ++column) {
      const Expected expected = of(*promise, shape.dtype, number - box.rows.begin, column - box.columns.begin);
      row.values[column] = expected.value;
      row.worst[column] = expected.tolerance;
      row.likely[column] = expected.likely;
    }
  }
}

Expectations::Part Expectations::element(int rank, const Region& box, int64_t row, int64_t column) {
  const Row& held = row_of(rank, box.buffer, box.rows.begin + row);
  column += box.columns.begin;
  return {held.values[column], word(held.values[column]), at(held.worst, column), at(held.likely, column)};
}

Expectations::Part Expectations::rescaled(const Contribution& part, int64_t row, int64_t column) {
  const Region& scales = *part.weight;
  const double scale = element(part.weight_rank, scales, row / divide_up(part.input.rows.size(), scales.rows.size()),
                               column / divide_up(part.input.columns.size(), scales.columns.size()))
                           .value;
  const Part own = element(part.rank, part.input, row, column);
  return {own.value * scale, 0, own.worst * std::abs(scale), own.likely * std::abs(scale)};
}

/// A formula such as softmax has no useful bound, so it is evaluated again on operands that are off by their errors.
std::vector<Expectations::Evaluated> Expectations::work_out(int rank, const Formula& formula) {
  constexpr double worst_over_largest_seen = 8;
  constexpr double likely_over_typical = 2;
  std::vector<Doubles> exact;
  std::vector<Doubles> disturbed;
  Random random(1);
  for (const Region& operand : formula.operands) {
    exact.emplace_back();
    disturbed.emplace_back();
    const DType dtype = programs_[rank].buffers[operand.buffer].dtype;
    for (int64_t at = 0; at < operand.rows.size() * operand.columns.size(); ++at) {
      const Part own = element(rank, operand, at / operand.columns.size(), at % operand.columns.size());
      const double error = own.likely + rounding_error(dtype, own.value) + arithmetic_error * std::abs(own.value);
      exact.back().push_back(own.value);
      disturbed.back().push_back(own.value + (random.share() < 0.5 ? error : -error));
    }
  }
  std::vector<Evaluated> results;
  const std::vector<Doubles> moved = formula.evaluate(disturbed);
  for (Doubles& values : formula.evaluate(exact)) {
    double largest = 0;
    double squares = 0;
    for (size_t at = 0; at < values.size(); ++at) {
      const double error = std::abs(values[at] - moved[results.size()][at]) + arithmetic_error;
      largest = std::max(largest, error);
      squares += error * error / static_cast<double>(values.size());
    }
    results.push_back({std::move(values), worst_over_largest_seen * largest, likely_over_typical * std::sqrt(squares)});
  }
  return results;
}

Expectations::Part Expectations::evaluated(const Contribution& part, int64_t row, int64_t column) {
  const Formula& formula = *part.formula;
  if (!evaluated_.contains(&formula)) evaluated_.emplace(&formula, work_out(part.rank, formula));
  const Evaluated& result =
      evaluated_[&formula][std::ranges::find(formula.results, part.input) - formula.results.begin()];
  return {result.values[row * part.input.columns.size() + column], 0, result.worst, result.likely};
}

Expectations::Part Expectations::plain(const Contribution& part, int64_t row, int64_t column) {
  if (programs_[part.rank].buffers[part.input.buffer].role != Buffer::Role::input)
    return element(part.rank, part.input, row, column);
  const Matrix input = input_of_(part.rank, part.input.buffer).box(part.input.rows, part.input.columns);
  return {value_at(input, row, column),
          is_integer(input.dtype) ? static_cast<uint64_t>(integer_at(input, row, column)) : 0};
}

Expectations::Part Expectations::product(const Contribution& part, int64_t row, int64_t column, bool in_integers) {
  const Region& input = part.input;
  const Row& operand = row_of(part.rank, input.buffer, input.rows.begin + row);
  const double* left = operand.values.data() + input.columns.begin;
  const Row& weights = row_of(part.weight_rank, part.weight->buffer, part.weight->rows.begin + column);
  const double* right = weights.values.data() + part.weight->columns.begin;
  const int64_t depth = input.columns.size();
  Part result;
  double sizes = 0;
  for (int64_t step = 0; step < depth; ++step) {
    result.value += left[step] * right[step];
    sizes += std::abs(left[step] * right[step]);
  }
  for (int64_t step = 0; in_integers && step < depth; ++step) result.integer += word(left[step]) * word(right[step]);
  double slack = 0;
  for (const DType wire : wires_of_operands_) {
    for (int64_t step = 0; step < depth; ++step) slack += rounding_error(wire, left[step]) * std::abs(right[step]);
  }
  // Hopper's tensor cores add FP8 products with about 14 bits, and carry into fp32 only now and then.
  if (const DType dtype = programs_[part.rank].buffers[input.buffer].dtype;
      dtype == DType::fp8 || dtype == DType::fp8_block)
    slack += sizes * 0x1p-11 / std::sqrt(std::max(1.0, static_cast<double>(depth) / 128));
  // Errors of fp32 additions grow as the square root of their number. Tensor cores truncate, hence the margin.
  slack += 16 * std::sqrt(static_cast<double>(depth)) * rounding_error(DType::fp32, sizes);
  for (int64_t step = 0; operand.largest_worst > 0 && step < depth; ++step) {
    result.worst += operand.worst[input.columns.begin + step] * std::abs(right[step]);
    result.likely += std::pow(operand.likely[input.columns.begin + step] * right[step], 2);
  }
  for (int64_t step = 0; weights.largest_worst > 0 && step < depth; ++step) {
    const int64_t place = part.weight->columns.begin + step;
    result.worst += weights.worst[place] * (std::abs(left[step]) + at(operand.worst, input.columns.begin + step));
    result.likely += std::pow(weights.likely[place] * left[step], 2);
  }
  return {result.value, result.integer, result.worst + slack, std::sqrt(result.likely) + slack};
}

/// Evaluates a function's contribution. A function takes whole rows of its stage.
Expectations::Part Expectations::function(const Contribution& part, int64_t row, int64_t column) {
  if (part.function == &transposed_function) return element(part.rank, part.input, column, row);
  if (part.function == &rescaled_function) return rescaled(part, row, column);
  if (part.formula) return evaluated(part, row, column);
  const Row& input = row_of(part.rank, part.input.buffer, part.input.rows.begin + row);
  const double own = input.values[column];
  // The element's own error is multiplied by `slope`; `besides` is what the errors of other elements can add.
  const auto result = [&](double value, double slope, double besides) {
    besides += arithmetic_error * std::abs(value);
    return Part{value, 0, slope * at(input.worst, column) + besides, slope * at(input.likely, column) + besides};
  };
  if (part.function == &swiglu_function) {
    constexpr double steepest = 1.1;
    const int64_t other = column + part.input.columns.size() / 2;
    const double gate = own / (1 + std::exp(-own));
    const double up = input.values[other];
    // The result is first rounded to the input's dtype.
    const DType wide = programs_[part.rank].buffers[part.input.buffer].dtype;
    return result(gate * up, steepest * (std::abs(up) + at(input.worst, other)),
                  std::abs(gate) * at(input.worst, other) + rounding_error(wide, gate * up));
  }
  if (part.function == &norm_function) {
    const double root = std::sqrt(input.mean_square + part.epsilon);
    const double gain = row_of(part.weight_rank, part.weight->buffer, part.weight->rows.begin).values[column] / root;
    return result(own * gain, std::abs(gain), std::abs(own * gain) * input.mean_worst / root);
  }
  const double largest_code = largest_value(part.codes);
  const double scale = input.largest > 0 ? input.largest / largest_code : 1;
  const double share = input.largest > 0 ? input.largest_worst / input.largest : 0;
  if (part.function == &scale_function) return result(scale, 0, scale * share);
  return result(std::clamp(own / scale, -largest_code, largest_code), 1 / scale, std::abs(own / scale) * share);
}

double Expectations::usual_share_of_error(const Promise& promise, DType dtype) const {
  const auto terms = static_cast<double>(promise.contributions.size());
  if (is_integer(dtype) || terms == 0) return 0;
  const Contribution& part = promise.contributions.front();
  const bool is_copy =
      terms == 1 && !part.weight && part.factor == 1 && programs_[part.rank].buffers[part.input.buffer].dtype == dtype;
  // A rounding error is uniform up to its bound, and the relative bound is that of the smallest number with its
  // exponent.
  constexpr double usual_over_bound = 0.5;
  double squares = is_copy ? 0 : terms * std::pow(rounding_error(dtype, 1), 2);
  if (part.weight)
    squares += static_cast<double>(part.input.columns.size()) * std::pow(rounding_error(DType::fp32, 1), 2);
  for (const DType wire : wires_of_sums_) squares += terms * std::pow(rounding_error(wire, 1), 2);
  for (const DType wire : wires_of_operands_) squares += std::pow(rounding_error(wire, 1), 2);
  return usual_over_bound * std::sqrt(squares);
}

Expected Expectations::of(const Promise& promise, DType dtype, int64_t row, int64_t column) {
  Part total;
  double sizes = 0;
  double squares = 0;
  bool is_scaled = false;
  bool is_plain = true;
  for (const Contribution& each : promise.contributions) {
    const Part part = each.function != nullptr ? function(each, row, column)
                      : each.weight            ? product(each, row, column, is_integer(dtype))
                                               : plain(each, row, column);
    const double size = std::abs(each.factor * part.value);
    total = {total.value + each.factor * part.value, total.integer + word(each.factor) * part.integer,
             total.worst + std::abs(each.factor) * part.worst, total.likely + std::abs(each.factor) * part.likely};
    sizes += size;
    squares += size * size;
    is_scaled |= each.factor != 1;
    const Buffer& source = programs_[each.rank].buffers[each.input.buffer];
    is_plain &= each.function == nullptr && !each.weight && source.role == Buffer::Role::input && source.dtype == dtype;
  }
  const auto terms = static_cast<double>(promise.contributions.size());
  Expected expected{.value = exceeds(dtype, std::abs(total.value)) ? rounded(dtype, total.value) : total.value,
                    .is_moved = terms == 0 || (terms == 1 && is_plain && !is_scaled && wires_of_sums_.empty()),
                    .overflows = exceeds(dtype, sizes)};
  if (is_integer(dtype)) {
    expected.integer = wrapped(dtype, total.integer);
    expected.value = static_cast<double>(expected.integer);
  }
  if (is_integer(dtype) || expected.is_moved) return expected;

  const double usual_size = std::max(std::abs(total.value), std::sqrt(squares));
  double worst_rounding = rounding_error(dtype, sizes + total.worst);
  double usual_rounding = rounding_error(dtype, usual_size);
  for (const DType wire : wires_of_sums_) {
    worst_rounding += 2 * rounding_error(wire, sizes);
    usual_rounding += rounding_error(wire, usual_size);
    expected.overflows |= exceeds(wire, sizes);
  }
  const double further = is_scaled ? roundings_of_scaled_terms : 0;
  expected.tolerance = (terms * (terms > 1 ? 2 : 1) + further) * worst_rounding + total.worst;
  expected.likely = std::sqrt(terms + further) * usual_rounding + total.likely;
  return expected;
}

}  // namespace fusesim::kernels

// NOLINTEND(misc-no-recursion)
