#include "fusesim/models/llm/survey.hpp"

#include <numeric>
#include "fusesim/base/random.hpp"

namespace fusesim::llm {
namespace {

/// Modules that run as one GEMM. They take their mean bytes, and the widest of their dtypes.
class Blend {
 public:
  void add(WeightFormat format, int64_t elements) {
    if (elements_ == 0) mean_ = format;
    if (size_of(format.math) > size_of(mean_.math)) mean_.math = format.math;
    elements_ += real(elements);
    const double share = real(elements) / elements_;
    mean_.bytes += share * (format.bytes - mean_.bytes);
    mean_.scale_bytes += share * (format.scale_bytes - mean_.scale_bytes);
  }

  WeightFormat format() const { return mean_; }

 private:
  WeightFormat mean_;
  double elements_ = 0;
};

WeightFormat format_of(const Survey::Matrix& matrix, const Quantisation& quantisation, int64_t experts) {
  const bool lists_experts = matrix.is_of_experts && quantisation.rules.tells_experts_apart();
  Blend blend;
  for (int64_t expert = 0; expert < (lists_experts ? experts : 1); ++expert) {
    for (auto [name, columns] : matrix.modules) {
      if (matrix.is_of_experts) name.own.replace(name.own.find("{}"), 2, std::to_string(expert));
      blend.add(quantisation.rules.format_of(name).value_or(quantisation.otherwise), columns);
    }
  }
  return blend.format();
}

void note(const graphs::Graph& graph, const graphs::Node& node, Architecture::Layer& layer) {
  layer.structure = scramble(layer.structure + static_cast<uint64_t>(node.kind));
  for (const int output : node.outputs) {
    for (const int64_t size : graph.values[output].shape) layer.structure = scramble(layer.structure + size);
  }
  if (node.attention && node.attention->sparse) {
    layer.attention = "sparse ";
    layer.structure = scramble(layer.structure + node.attention->sparse->tokens_a_key);
  } else if (node.attention) {
    layer.window = std::max(layer.window, node.attention->window);
  } else if (node.attends()) {
    layer.attention = "recurrent ";
  }
}

}  // namespace

Survey survey(Architecture& model) {
  Survey found;
  const graphs::Graph graph =
      graph_of({.model = model, .pipeline = {.trains = true}, .batches = {{{{1, 1, 1}}}}}, &found);
  model.experts = found.experts;
  model.positions = found.positions;
  model.heads = found.heads;
  for (const std::vector<Survey::Matrix>& matrices : found.layers) {
    const auto experts = std::ranges::find(matrices, true, &Survey::Matrix::is_of_experts);
    model.layers.push_back(
        {.experts = experts == matrices.end() ? std::nullopt : std::optional<size_t>(experts - matrices.begin()),
         .formats = std::vector<WeightFormat>(matrices.size())});
  }
  model.store_all_as(WeightFormat::plain(model.dtype));
  for (const graphs::Node& node : graph.nodes) {
    const graphs::Value& out = graph.values[node.outputs[0]];
    if (node.kind == graphs::Node::Kind::input && out.is_weight()) {
      model.parameters += std::accumulate(out.shape.begin(), out.shape.end(), int64_t{1}, std::multiplies<>());
      if (model.hidden == 0) model.hidden = out.shape[0];
    }
    if (node.attention) model.heads.emplace(node.attention->heads, node.attention->key_heads);
    if (Range{1, std::ssize(model.layers) + 1}.contains(node.turn.section))
      note(graph, node, model.layers[node.turn.section - 1]);
  }
  return found;
}

void assign_formats(const Quantisation& quantisation, const Survey& found, Architecture& model) {
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    std::ranges::transform(found.layers[layer], model.layers[layer].formats.begin(), [&](const Survey::Matrix& matrix) {
      return format_of(matrix, quantisation, model.experts.count);
    });
  }
  // A pattern for all modules does not reach the head, and a tied head is the embedding.
  if (quantisation.head != model.head_format && found.head)
    model.head_format = quantisation.rules.format_of({*found.head}).value_or(quantisation.head);
  model.cache_dtype = quantisation.cache;
}

}  // namespace fusesim::llm
