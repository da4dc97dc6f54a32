#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/net.hpp"
#include "fusesim/models/llm/recurrences.hpp"

namespace fusesim::llm {

using graphs::Value;

Tensor Net::recur(const RecurrentInputs& inputs, const RecurrentStyle& style) {
  if (trace_.ranks.cp > 1) fail("--cp: fusesim has no model of linear attention over several ranks");
  const graphs::Part heads = value_of(inputs.values.value).parts.at(0);
  const graphs::Part key_heads = value_of(inputs.keys.value).parts.at(0);
  if (survey_ != nullptr) survey_->heads.emplace(heads.units, key_heads.units);
  Values filters;
  for (const auto& [name, tensor] : {std::pair{"v", inputs.values}, {"q", inputs.queries}, {"k", inputs.keys}}) {
    Value filter = like(tensor.value, style.block + name + "_conv1d.weight");
    filter.shape[0] = style.taps + (style.has_bias ? 1 : 0);
    filter.magnitude = 1 / std::sqrt(real(style.taps));
    filters.push_back(weight(std::move(filter)));
  }
  const std::array all{by_requests(inputs.values.value), by_requests(inputs.queries.value),
                       by_requests(inputs.keys.value), by_requests(inputs.decay.value),
                       by_requests(inputs.strength.value)};
  Values results;
  for (size_t index = 0; index < batch_->requests.size(); ++index) {
    const Requests& some = batch_->requests[index];
    RecurrentCall call{.kernel = style.is_mamba ? RecurrentKernel::mamba_conv : RecurrentKernel::delta_conv,
                       .decodes = some.decodes(),
                       .tokens = some.queries,
                       .heads = heads.units,
                       .key_heads = key_heads.units,
                       .width = heads.width,
                       .key_width = key_heads.width};
    const int values =
        apply("convolution", convolution_of(call, style.taps),
              {all[0][index], all[1][index], all[2][index], filters[0], filters[1], filters[2]},
              {like(all[0][index], "values"), like(all[1][index], "queries"), like(all[2][index], "keys")});
    Values operands{values, values + 1, values + 2, all[3][index], all[4][index]};
    if (!trace_.pipeline.trains) {
      const graphs::Part states{heads.units, heads.width * key_heads.width};
      operands.push_back(add({}, {{.name = name_in_cache("state", some),
                                   .shape = {some.batch * trace_.ranks.data_ranks(), states.units * states.width},
                                   .dtype = DType::fp32,
                                   .role = Value::Role::state,
                                   .parted = 1,
                                   .parts = {states}}}));
    }
    call.kernel = style.is_mamba ? RecurrentKernel::mamba_scan : RecurrentKernel::delta_rule;
    results.push_back(apply("scan", scan_of(call), std::move(operands), {like(values, "scanned")}));
  }
  return {this, join_requests(results)};
}

}  // namespace fusesim::llm
