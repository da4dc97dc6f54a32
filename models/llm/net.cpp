#include "fusesim/models/llm/net.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim {

int64_t tokens_in(const std::vector<Requests>& requests, const Parallelism& ranks) {
  int64_t count = 0;
  for (const Requests& some : requests) count += some.tokens() / ranks.cp;
  return ranks.is_sequence_parallel ? divide_up(count, ranks.tp) * ranks.tp : count;
}

namespace llm {

using graphs::Node;
using graphs::Value;

Tensor operator+(Tensor a, Tensor b) {
  Net& net = *a.net;
  if (net.value_of(a.value).shape != net.value_of(b.value).shape) fail("it adds tensors of different shapes");
  return {&net,
          net.add({.kind = Node::Kind::add, .name = "add", .inputs = {a.value, b.value}}, {net.like(a.value, "sum")})};
}

Tensor operator*(Tensor x, double factor) {
  const std::vector<Node>& nodes = x.net->graph_.nodes;
  // A product takes the factor as its own, so that nothing lies between it and a collective that could fuse with it.
  const auto writer = std::ranges::find(nodes.rbegin(), nodes.rend(), std::vector{x.value}, &Node::outputs);
  if (writer != nodes.rend() && writer->kind == Node::Kind::product) {
    Node product = *writer;
    product.outputs.clear();
    product.alpha *= factor;
    product.beta *= factor;
    return {x.net, x.net->add(std::move(product), {x.net->value_of(x.value)})};
  }
  graphs::Function scaling = elementwise([=](const graphs::Real& value) { return value * factor; });
  scaling.is_linear = scaling.keeps_partial = true;
  scaling.passes = 0;
  return {x.net, x.net->apply("scale", std::move(scaling), {x.value}, {x.net->like(x.value, "scaled")})};
}

Value Net::like(int value, const std::string& name) const {
  const Value& model = value_of(value);
  return {.name = name,
          .shape = model.shape,
          .dtype = graph_.dtype,
          .parted = model.parted,
          .parts = model.parts,
          .experts = model.experts};
}

int Net::add(Node node, std::vector<Value> written) {
  if (next_section_) {
    layers_begin_with_a_norm_ = false;
    section_ = *std::exchange(next_section_, std::nullopt);
  }
  node.turn = {.micro_batch = batch_->micro_batch, .section = section_};
  node.half = batch_->half;
  node.is_of_shared_expert = is_in_shared_expert_;
  return graph_.add(std::move(node), std::move(written));
}

int Net::apply(const std::string& name, graphs::Function function, Values inputs, std::vector<Value> written) {
  const bool is_eager = name == "loss" ? trace_.kernels.has_eager_loss : trace_.kernels.has_eager_pointwise;
  if (!is_eager) function.eager = {};
  function.passes *= function.eager.passes;
  function.operators *= function.eager.operators;
  if (function.eager.operators > 1) function.timed_as.reset();
  return add({.kind = Node::Kind::function,
              .name = name,
              .inputs = std::move(inputs),
              .function = std::make_shared<const graphs::Function>(std::move(function))},
             std::move(written));
}

int Net::settled(int value, bool is_whole) {
  return add({.kind = Node::Kind::redistribute,
              .name = value_of(value).name,
              .inputs = {value},
              .placements = is_whole ? graphs::Placements{0, graphs::replicate} : graphs::Placements{}},
             {like(value, value_of(value).name)});
}

void Net::enter(int section) {
  if (survey_ != nullptr) graph_.sections.resize(section + 1);
  if (!trace_.pipeline.trains && layers_begin_with_a_norm_) {
    next_section_ = section;
  } else {
    section_ = section;
  }
}

int Net::weight(Value value) {
  value.name = prefix_ + value.name;
  value.role = Value::Role::weight;
  // A sample may hold a layer twice. A stage has its own copy of a tied embedding.
  const int section = next_section_.value_or(section_);
  const std::pair key{value.name, layer_ >= 0 ? section : -1 - graph_.sections[section].stage};
  if (const auto known = weights_.find(key); known != weights_.end()) return known->second;
  return weights_[key] = add({}, {std::move(value)});
}

int Net::vector(const std::string& name, int64_t size, double magnitude) {
  return weight({.name = name, .shape = {1, size}, .dtype = graph_.dtype, .magnitude = magnitude});
}

void Net::unused_weights(const std::string& name, int64_t count) { vector(name, count); }

std::string Net::of_this_batch(const std::string& name) const {
  const bool has_halves = trace_.batches.back().half > 0;
  return name + (trace_.batches.back().micro_batch > 0 ? fmt::format(" {}", batch_->micro_batch) : "") +
         (has_halves ? fmt::format(", half {}", batch_->half) : "");
}

int Net::token_numbers(const std::string& name, int64_t limit) {
  return add({}, {{.name = of_this_batch(name),
                   .shape = {tokens() * trace_.ranks.data_ranks(), 1},
                   .dtype = DType::int32,
                   .role = Value::Role::index,
                   .magnitude = real(limit)}});
}

Tensor Net::embed(const std::string& module, int64_t vocabulary, int64_t hidden) {
  vocabulary_ = vocabulary;
  const int64_t padded = divide_up(vocabulary, trace_.ranks.tp) * trace_.ranks.tp;
  const int table = matrix(module, hidden, {{padded}}, WeightFormat::plain(graph_.dtype));
  embedding_ = table;
  const Value embedded{
      .name = "embedding", .shape = {tokens() * trace_.ranks.data_ranks(), hidden}, .dtype = graph_.dtype};
  tokens_ = token_numbers("tokens", vocabulary);
  return {this, settled(apply("embedding", lookup(), {tokens_, table}, {embedded}))};
}

Tensor Net::embed_positions(const std::string& module, int64_t positions, int64_t hidden) {
  if (survey_ != nullptr) survey_->positions = positions;
  const int table = weight({.name = module + ".weight",
                            .shape = {hidden, positions},
                            .dtype = graph_.dtype,
                            .magnitude = 1 / std::sqrt(real(hidden))});
  const Value embedded{
      .name = "positions", .shape = {tokens() * trace_.ranks.data_ranks(), hidden}, .dtype = graph_.dtype};
  return {this, apply("positions", lookup(positions_of_tokens()), {tokens_, table}, {embedded})};
}

Tensor Net::layers(const std::string& prefix, int64_t count, Tensor x,
                   const std::function<Tensor(Tensor, int layer)>& body) {
  if (survey_ != nullptr && !survey_->layers.empty()) fail("a model may have only one stack of layers");
  const int last = survey_ != nullptr ? static_cast<int>(count) + 1 : static_cast<int>(trace_.sections.size()) - 1;
  for (int section = 1; section < last; ++section) {
    layer_ = survey_ != nullptr ? section - 1 : trace_.sections[section].layer;
    if (layer_ < 0) continue;
    if (survey_ != nullptr) survey_->layers.emplace_back();
    x.value = settled(x.value);
    enter(section);
    prefix_ = fmt::format("{}.{}.", prefix, layer_);
    matrices_ = 0;
    if (const int number = graph_.sections[section].draft; number > 0) {
      draft(x, number, body);
    } else {
      x = body(x, layer_);
    }
  }
  x.value = settled(x.value);
  enter(last);
  prefix_.clear();
  layer_ = -1;
  return x;
}

/// The drafting head is a layer like the model's last. Its first pass takes all tokens, and each later one the last of
/// each sequence. It runs before the model's head here, which takes the same time. Its input stands for the model's
/// state and for the next token's embedding.
void Net::draft(Tensor x, int number, const std::function<Tensor(Tensor, int layer)>& body) {
  const Trace::Batch* whole = batch_;
  Trace::Batch last{{{0, 1, whole->requests.front().keys}}, whole->micro_batch, whole->half};
  for (const Requests& some : whole->requests) last.requests.front().batch += some.batch;
  prefix_ = fmt::format("draft.{}.", number);
  x = norm("hnorm", x, {});
  if (number > 1) {
    x.value = last_tokens(x.value, /*keeps_drafts=*/false);
    batch_ = &last;
    x.value = settled(join_requests({x.value}));
  }
  const int64_t hidden = value_of(x.value).shape[1];
  x = Tensor{this, multiply_plainly("draft input", "h_proj", x.value, hidden)} +
      Tensor{this, multiply_plainly("draft input", "e_proj", norm("enorm", x, {}).value, hidden)};
  x.value = settled(body(x, layer_).value);
  sample(multiply("head", last_tokens(norm("norm", x, {}).value, /*keeps_drafts=*/false), embedding_));
  batch_ = whole;
}

Tensor Net::norm(const std::string& module, Tensor x, const NormStyle& style) {
  const std::optional<int> next = std::exchange(next_section_, std::nullopt);
  const Value own = value_of(x.value);
  const int64_t width = own.parts.empty() ? own.shape[1] : own.parts.back().width;
  const bool has_own_weights = !own.parts.empty() && style.heads != NormStyle::Heads::apart_with_one_weight;
  Value parameter{
      .name = module + ".weight", .shape = {1, has_own_weights ? own.shape[1] : width}, .dtype = graph_.dtype};
  if (has_own_weights) std::tie(parameter.parted, parameter.parts) = std::tie(own.parted, own.parts);
  Values inputs{x.value, weight(parameter)};
  parameter.name = module + ".bias";
  if (style.has_bias) inputs.push_back(weight(parameter));
  // Ranks that share a token's heads sum three numbers for it.
  const bool spans_ranks = has_own_weights && style.heads == NormStyle::Heads::together;
  if (spans_ranks) {
    const Value::Role role = style.pays_for_its_sum ? Value::Role::activation : Value::Role::rider;
    inputs.push_back(apply("moments", moments(), {x.value},
                           {{.name = "moments", .shape = {own.shape[0], 3}, .dtype = DType::fp32, .role = role}}));
  }
  int result =
      apply(own.parts.empty() ? "norm" : "head norm", spans_ranks ? norm_by_moments(style) : norm_of(width, style),
            std::move(inputs), {like(x.value, "normed")});
  if (next && graph_.sections[*next].stage != graph_.sections[section_].stage) result = norm_again_in(*next - 1);
  section_ = next.value_or(section_);
  return {this, result};
}

/// Only the residual goes to the next stage, which normalises it again. The norm's time has been counted with the
/// addition before it.
int Net::norm_again_in(int section) {
  section_ = section;
  Node norm = graph_.nodes.back();
  const Value normed = value_of(std::exchange(norm.outputs, {}).front());
  for (int& parameter : std::span(norm.inputs).subspan(1)) parameter = add({}, {value_of(parameter)});
  norm.is_timed = false;
  return add(std::move(norm), {normed});
}

Tensor Net::map(const std::string& name, Tensor x, Activation function) {
  return {this, apply(name, elementwise(std::move(function)), {x.value}, {like(x.value, name)})};
}

Tensor Net::gate(Tensor x, Tensor gate, Activation function, bool is_a_kernel) {
  graphs::Function gating = gating_by(std::move(function));
  gating.passes = is_a_kernel ? 1 : 0;
  return {this, apply("gate", std::move(gating), {x.value, gate.value}, {like(x.value, "gated")})};
}

Tensor Net::spend(const std::string& name, Tensor x, double passes) {
  graphs::Function copy = elementwise([](const graphs::Real& value) { return value; });
  copy.passes = passes;
  return {this, apply(name, std::move(copy), {x.value}, {like(x.value, name)})};
}

Tensor Net::head(const std::string& module, Tensor x, bool is_tied, bool has_bias) {
  if (survey_ != nullptr && !is_tied) survey_->head = module;
  const Value embedding = value_of(embedding_);
  const int table =
      is_tied ? weight(embedding) : matrix(module, embedding.shape[0], embedding.parts, trace_.model.head_format);
  const int rows = trace_.pipeline.trains ? x.value : last_tokens(x.value, /*keeps_drafts=*/true);
  return {this, multiply("head", rows, table, bias_for(table, has_bias))};
}

/// An eager loss first widens the logits to fp32. Ranks that share the vocabulary sum two numbers for each token.
int Net::loss_of(int logits) {
  graphs::Function cast = elementwise([](const graphs::Real& value) { return value; });
  cast.is_cast = true;
  Value wide = like(logits, "logits");
  wide.dtype = DType::fp32;
  const auto of_tokens = [&](const std::string& name, int64_t columns) {
    return Value{.name = name, .shape = {wide.shape[0], columns}, .dtype = DType::fp32, .role = Value::Role::rider};
  };
  const int widened = trace_.kernels.has_eager_loss ? apply("widen logits", std::move(cast), {logits}, {wide}) : logits;
  const int terms = apply("loss", softmax_terms(vocabulary_), {widened, token_numbers("labels", vocabulary_)},
                          {of_tokens("terms", 2)});
  return apply("loss", cross_entropy(), {terms}, {of_tokens(of_this_batch("loss"), 1)});
}

void Net::sample(int logits) {
  graph_.values[logits].name = of_this_batch(prefix_ + "logits");
  const int whole = settled(logits, /*is_whole=*/true);
  apply("sampling", softmax(vocabulary_), {whole}, {like(whole, "probabilities")});
  graph_.outputs.push_back(whole);
}

void Net::run(const Trace::Batch& batch) {
  batch_ = &batch;
  section_ = 0;
  const int logits = trace_.model.forward(*this).value;
  if (trace_.pipeline.trains) return graph_.outputs.push_back(loss_of(logits));
  sample(logits);
}

namespace {

/// A product that was scaled leaves the unscaled one behind.
void drop_unread_products(graphs::Graph& graph) {
  std::vector<bool> is_read(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) is_read[input] = true;
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return node.kind == Node::Kind::product && !is_read[node.outputs[0]]; });
}

}  // namespace

graphs::Graph graph_of(const Trace& trace, Survey* survey) {
  const Parallelism& ranks = trace.ranks;
  graphs::Graph graph{
      .mesh = {{ranks.data_ranks(), ranks.tp}},
      .sections = {trace.sections.begin(), trace.sections.end()},
      .repeats = trace.repeats,
      .expert_mesh = {{ranks.data_ranks() * ranks.tp / ranks.expert_ranks(), ranks.ep, ranks.expert_tp}},
      .dispatches_tokens = ranks.dispatches_tokens,
      .dtype = trace.model.dtype,
      .cache_dtype = trace.kv_dtype,
      .pipeline = trace.pipeline,
      .training = trace.training,
      .serving = trace.serving};
  if (survey != nullptr) graph.sections.resize(1);
  Net net(graph, trace, survey);
  for (const Trace::Batch& batch : trace.batches) net.run(batch);
  drop_unread_products(graph);
  return graph;
}

}  // namespace llm
}  // namespace fusesim
