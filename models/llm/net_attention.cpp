#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/net.hpp"
#include "fusesim/models/ops/context/chunks.hpp"

namespace fusesim::llm {

using graphs::Node;
using graphs::Value;

/// Cuts each of `groups` equal runs into pieces of `sizes`. Along the columns, a run is a head.
Net::Values Net::split(int x, int dimension, int64_t groups, const std::vector<int64_t>& sizes) {
  std::vector<Value> pieces(sizes.size(), like(x, "piece"));
  for (size_t index = 0; index < sizes.size(); ++index) {
    pieces[index].shape[dimension] = groups * sizes[index];
    if (dimension == 1) pieces[index].parts = {{groups, sizes[index]}};
  }
  add({.kind = Node::Kind::split, .name = "split", .inputs = {x}, .dimension = dimension, .groups = groups},
      std::move(pieces));
  return graph_.nodes.back().outputs;
}

int Net::join(const Values& pieces, int dimension, int64_t groups, int64_t padded_size) {
  Value whole = like(pieces[0], "joined");
  whole.shape[dimension] = 0;
  for (const int piece : pieces) whole.shape[dimension] += value_of(piece).shape[dimension];
  whole.shape[dimension] = std::max(whole.shape[dimension], groups * padded_size);
  if (pieces.size() == 1 && whole.shape == value_of(pieces[0]).shape) return pieces[0];
  if (dimension == 1) whole.parts = {{groups, whole.shape[1] / groups}};
  return add({.kind = Node::Kind::join, .name = "join", .inputs = pieces, .dimension = dimension, .groups = groups},
             {std::move(whole)});
}

/// The rows of each kind of request, without the padding.
Net::Values Net::by_requests(int x) {
  std::vector<int64_t> sizes(batch_->requests.size());
  std::ranges::transform(batch_->requests, sizes.begin(), &Requests::tokens);
  return sizes.front() == tokens() * trace_.ranks.cp ? Values{x} : split(x, 0, trace_.ranks.data_ranks(), sizes);
}

int Net::join_requests(const Values& pieces) { return join(pieces, 0, trace_.ranks.data_ranks(), tokens()); }

int Net::last_tokens(int x, bool keeps_drafts) {
  Values pieces = by_requests(x);
  for (size_t index = 0; index < pieces.size(); ++index) {
    const Requests& some = batch_->requests[index];
    if (some.queries > 1 && !(keeps_drafts && some.checks_drafts))
      pieces[index] = split(pieces[index], 0, some.batch * trace_.ranks.data_ranks(), {some.queries - 1, 1})[1];
  }
  return join(pieces, 0, trace_.ranks.data_ranks());
}

std::function<int64_t(int64_t token)> Net::positions_of_tokens() const {
  if (trace_.ranks.cp > 1) {
    const Chunks chunks{trace_.ranks.cp, batch_->requests[0].batch, batch_->requests[0].keys, /*is_zigzag=*/true};
    return [chunks, count = tokens()](int64_t token) {
      return chunks.whole_row(static_cast<int>(token / count % chunks.ranks), token % count) % chunks.seq;
    };
  }
  return [requests = batch_->requests, count = tokens()](int64_t token) {
    token %= count;
    for (const Requests& some : requests) {
      if (token < some.tokens()) return some.keys - some.queries + token % some.queries;
      token -= some.tokens();
    }
    return int64_t{0};
  };
}

std::array<Tensor, 3> Net::queries_keys_values(Tensor x, const AttentionStyle& style) {
  const auto module = [&](const char* own) { return style.block + (style.is_stored_fused ? style.fused : own); };
  std::vector<Heads> parts{{module("q_proj"), style.heads, style.width},
                           {module("k_proj"), style.key_heads, style.width}};
  if (!style.has_keys_as_values)
    parts.push_back({module("v_proj"), style.key_heads, style.value_width.value_or(style.width)});
  const std::vector<Tensor> all = project("qkv", style.block + style.fused, x, parts, style.has_bias);
  return {all[0], all[1], all.back()};
}

std::pair<Tensor, Tensor> Net::rotate(Tensor queries, Tensor keys, const RopeStyle& style) {
  const int first = apply("rope", rotation_of(value_of(queries.value).parts.at(0).width, style, positions_of_tokens()),
                          {queries.value, keys.value}, {like(queries.value, "queries"), like(keys.value, "keys")});
  return {{this, first}, {this, first + 1}};
}

std::string Net::name_in_cache(const std::string& name, const Requests& some) const {
  return of_this_batch(
      fmt::format("{}{}cached {}", prefix_, &some == batch_->requests.data() ? "" : "prompt's ", name));
}

int Net::with_cache(const std::string& name, int fresh, const Requests& some, int64_t window) {
  if (trace_.pipeline.trains) return fresh;
  const int64_t sequences = some.batch * trace_.ranks.data_ranks();
  Value all = like(fresh, name);
  all.role = Value::Role::cache;
  Values inputs{fresh};
  if (some.keys > some.queries) {
    all.dtype = trace_.kv_dtype;
    Value past = all;
    past.name = name_in_cache(name, some);
    past.shape[0] = sequences * (some.keys - some.queries);
    inputs.insert(inputs.begin(), add({}, {std::move(past)}));
  }
  all.shape[0] = sequences * some.keys;
  return add(
      {.kind = Node::Kind::cache,
       .name = "cache",
       .inputs = std::move(inputs),
       .attention = AttentionShape{.queries = some.decodes() ? 1 : some.queries, .keys = some.keys, .window = window},
       .groups = sequences},
      {std::move(all)});
}

/// With a `latent_width`, the values are so many of the keys' first columns.
int Net::attention(const Requests& some, int queries, int keys, int values, int64_t window, int64_t latent_width,
                   std::optional<Sparsity> sparse) {
  const graphs::Part heads = value_of(queries).parts.at(0);
  const int64_t value_width = latent_width > 0 ? latent_width : value_of(values).parts.at(0).width;
  Value out = like(queries, "attended");
  out.parts = {{heads.units, value_width}};
  out.shape[1] = heads.units * value_width;
  const AttentionShape shape{.batch = some.batch * trace_.ranks.dp,
                             .queries = some.queries,
                             .keys = some.keys,
                             .heads = heads.units,
                             .key_heads = value_of(keys).parts.at(0).units,
                             .width = heads.width,
                             .value_width = value_width,
                             .window = window,
                             .latent = latent_width > 0,
                             .kernel = trace_.kernels.attention,
                             .sparse = sparse};
  return add({.kind = Node::Kind::attention,
              .name = "attention",
              .inputs = {queries, keys, values},
              .attention = shape,
              .context = trace_.ranks.cp},
             {std::move(out)});
}

Tensor Net::attend(Tensor queries, Tensor keys, Tensor values, int64_t window) {
  const std::array all{by_requests(queries.value), by_requests(keys.value), by_requests(values.value)};
  Values results;
  for (size_t index = 0; index < batch_->requests.size(); ++index) {
    const Requests& some = batch_->requests[index];
    const int all_keys = with_cache("keys", all[1][index], some, window);
    const int all_values = with_cache("values", all[2][index], some, window);
    results.push_back(attention(some, all[0][index], all_keys, all_values, window));
    graph_.nodes.back().is_selected = true;
  }
  return {this, join_requests(results)};
}

int Net::by_heads(const std::string& name, int x, int weight, int dimension, int64_t width) {
  const int64_t heads = value_of(x).parts.at(0).units;
  Value out = like(x, name);
  out.parts = {{heads, width}};
  out.shape[1] = heads * width;
  return add({.kind = Node::Kind::product_by_heads,
              .name = name,
              .inputs = {x, weight},
              .dimension = dimension,
              .groups = heads},
             {std::move(out)});
}

Tensor Net::attend_latently(Tensor x, const LatentStyle& style, int64_t window) {
  const auto& [heads, query_rank, key_rank, width, rope, value_width, norm_style, rotation, sparse, is_gated] = style;
  const int64_t own = width - rope;
  std::vector<Heads> first_parts{
      query_rank > 0 ? Heads{"self_attn.q_a_proj", 1, query_rank} : Heads{"self_attn.q_proj", heads, width},
      {"self_attn.kv_a_proj_with_mqa", 1, key_rank},
      {"self_attn.kv_a_proj_with_mqa", 1, rope}};
  std::vector<Heads> query_up{{"self_attn.q_b_proj", heads, width}};
  // Every rank projects the whole indexer. It learns from a loss of its own, which is left out.
  if (sparse && trace_.pipeline.trains) {
    const int64_t hidden = value_of(x.value).shape[1];
    unused_weights("self_attn.indexer",
                   hidden * (sparse->index_width + sparse->index_heads) +
                       (query_rank > 0 ? query_rank : hidden) * sparse->index_heads * sparse->index_width);
  } else if (sparse) {
    first_parts.push_back({"self_attn.indexer.wk", 1, sparse->index_width});
    (query_rank > 0 ? query_up : first_parts)
        .push_back({"self_attn.indexer.wq_b", 1, sparse->index_heads * sparse->index_width});
    unused_weights("self_attn.indexer.weights_proj", value_of(x.value).shape[1] * sparse->index_heads);
  }
  if (is_gated) first_parts.push_back({"self_attn.g_proj", heads, value_width});
  const std::vector<Tensor> down = project("qkv", "self_attn.fused_qkv_a_proj", x, first_parts);
  const size_t first_node = graph_.nodes.size();
  const Tensor queries = query_rank == 0 ? down[0]
                                         : project("query-up", "self_attn.q_b_proj",
                                                   norm("self_attn.q_a_layernorm", down[0], norm_style), query_up)[0];
  const Values query_parts = split(queries.value, 1, heads, {own, rope});
  const auto [turned_queries, turned_keys] = rotate({this, query_parts[1]}, down[2], rotation);
  const int latent = join({norm("self_attn.kv_a_layernorm", down[1], norm_style).value, turned_keys.value}, 1, 1);
  const int up = matrix("self_attn.kv_b_proj", key_rank, {{heads, own + value_width}},
                        next_format({{{{"self_attn.kv_b_proj", ""}, 1}}}));

  const std::array all{by_requests(query_parts[0]), by_requests(turned_queries.value), by_requests(latent)};
  Values results;
  for (size_t index = 0; index < batch_->requests.size(); ++index) {
    const Requests& some = batch_->requests[index];
    const int cached = with_cache("latents", all[2][index], some, window);
    if (sparse && !trace_.pipeline.trains) with_cache("index keys", by_requests(down[3].value)[index], some, 0);
    // To decode, or to read a few keys for each query, it folds the up-projection into the queries and the output.
    if (some.decodes() || (sparse && !trace_.pipeline.trains)) {
      const Tensor wider{this,
                         join({by_heads("absorb keys", all[0][index], up, 0, key_rank), all[1][index]}, 1, heads)};
      // The kernel divides by the root of this width, and the model by that of a head's own.
      const int absorbed = (wider * std::sqrt(real(key_rank + rope) / real(width))).value;
      results.push_back(by_heads("absorb values", attention(some, absorbed, cached, cached, window, key_rank, sparse),
                                 up, 1, value_width));
      continue;
    }
    const Values compressed = split(cached, 1, 1, {key_rank, rope});
    const Values expanded = split(multiply("key-up", compressed[0], up), 1, heads, {own, value_width});
    Value keys = like(expanded[0], "keys");
    keys.parts = {{heads, width}};
    keys.shape[1] = heads * width;
    const int joined =
        apply("join keys", joining_shared_columns(width), {expanded[0], compressed[1]}, {std::move(keys)});
    results.push_back(
        attention(some, join({all[0][index], all[1][index]}, 1, heads), joined, expanded[1], window, 0, sparse));
  }
  // The latents are small, so it pays to keep only those and to project them up again.
  for (Node& node : std::span(graph_.nodes).subspan(first_node)) node.is_selected = node.kind != Node::Kind::attention;
  const Tensor attended{this, join_requests(results)};
  return is_gated ? gate(attended, down.back(), graphs::sigmoid) : attended;
}

Tensor Net::attend_to_one_head(Tensor queries, Tensor keys, int64_t window, std::optional<Sparsity> sparse) {
  const std::array all{by_requests(queries.value), by_requests(keys.value)};
  const int64_t width = value_of(keys.value).shape[1];
  Values results;
  for (size_t index = 0; index < batch_->requests.size(); ++index) {
    const Requests& some = batch_->requests[index];
    const int cached = with_cache("keys", all[1][index], some, window);
    // A second window of these keys has as many bytes as the compressed keys and the indexer's.
    if (sparse)
      with_cache("compressed keys", all[1][index], some,
                 divide_up(some.keys * (width + sparse->index_width), sparse->tokens_a_key * width));
    results.push_back(attention(some, all[0][index], cached, cached, window, width, sparse));
  }
  return {this, join_requests(results)};
}

}  // namespace fusesim::llm
