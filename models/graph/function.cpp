#include "fusesim/models/graph/function.hpp"

#include <algorithm>

namespace fusesim::graphs {
namespace {

void fill(Operands& operands, std::span<const Doubles> inputs) {
  for (std::vector<Operand>* side : {&operands.in, &operands.out}) {
    for (Operand& operand : *side) operand.values.resize(operand.rows * operand.columns);
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    std::ranges::copy(inputs[index], operands.in[index].values.begin());
}

template <typename Read>
std::vector<Doubles> read_all(const std::vector<Operand>& operands, const Read& read) {
  std::vector<Doubles> all;
  for (const Operand& operand : operands)
    std::ranges::transform(operand.values, std::back_inserter(all.emplace_back()), read);
  return all;
}

}  // namespace

std::vector<Doubles> evaluate(const Function& function, Operands shapes, const std::vector<Doubles>& inputs) {
  fill(shapes, inputs);
  function.apply(shapes);
  return read_all(shapes.out, &Real::value);
}

std::vector<Doubles> gradients_of(const Function& function, Operands shapes, const std::vector<Doubles>& operands) {
  fill(shapes, std::span(operands).subspan(shapes.out.size()));
  Tape tape;
  for (Operand& input : shapes.in) {
    for (Real& value : input.values) {
      value.tape = &tape;
      value.step = tape.record({}, {});
    }
  }
  function.apply(shapes);
  std::vector<double> gradients(tape.size());
  for (size_t index = 0; index < shapes.out.size(); ++index) {
    for (size_t at = 0; at < operands[index].size(); ++at) {
      if (const Real& result = shapes.out[index].values[at]; result.tape != nullptr)
        gradients[result.step] += operands[index][at];
    }
  }
  tape.propagate(gradients);
  return read_all(shapes.in, [&](const Real& input) { return gradients[input.step]; });
}

}  // namespace fusesim::graphs
