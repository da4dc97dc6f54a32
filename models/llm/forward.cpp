#include "fusesim/models/llm/layer.hpp"
#include "fusesim/models/ops/single/tensor_collectives.hpp"

namespace fusesim {
namespace {

/// The normalised tokens, and the residual stream.
struct Tokens {
  Region normed;
  Region residual;
};

Region columns_of(const Region& whole, int64_t first, int64_t count) {
  return whole.with_columns(Range{first, first + count}.shifted(whole.columns.begin));
}

Region part_of(const Region& whole, int64_t head, int64_t heads) {
  return whole.with_columns(whole.columns.part(head, heads));
}

class Forward {
 public:
  Forward(const StepParts& parts, const LayerKind& kind)
      : parts_(parts), b_(parts.b), step_(parts.step), model_(parts.model), kind_(kind), tokens_(step_.tokens()) {}

  std::vector<Projection> build() && {
    Tokens x{input("x"), input("residual")};
    x = project_back("attention-out", attention(x.normed), formats().out, x.residual);
    x = kind_.layer.has_experts ? experts(x) : mlp(x);
    b_.handed_on("out", x.normed, model_.dtype, /*is_output=*/true);
    b_.handed_on("residual_out", x.residual, model_.dtype, /*is_output=*/true);
    return std::move(projections_);
  }

 private:
  const Architecture::Formats& formats() const { return kind_.layer.formats; }

  /// The rank's rows of the tokens of all replicas.
  Region input(const std::string& name) const {
    const Region all = b_.common_input(name, tokens_ * step_.dp, model_.hidden, model_.dtype);
    return all.with_rows(step_.is_sequence_parallel ? all.rows.part(b_.rank(), b_.ranks())
                                                    : all.rows.part(b_.rank() / step_.tp, step_.dp));
  }

  const Projection& note(const std::string& name, WeightSplit split, GemmShape shape, WeightFormat format) {
    return projections_.emplace_back(Projection{name, split, shape, format});
  }

  Region project(const std::string& name, const Region& rows, int64_t width, WeightFormat format,
                 bool is_common = false) {
    return parts_.multiply(note(name, WeightSplit::none, {rows.rows.size(), width, rows.columns.size()}, format),
                           "ag-gemm", parts_.alone, "serial", rows, is_common);
  }

  /// A column-parallel projection: it maps all tokens onto this rank's columns.
  Region project_out(const std::string& name, const Region& normed, int64_t width, WeightFormat format,
                     bool is_common = false) {
    return parts_.multiply(note(name, WeightSplit::by_outputs, {tokens_, width, model_.hidden}, format), "ag-gemm",
                           step_.is_sequence_parallel ? parts_.tensor_group : parts_.alone, parts_.schedule_at(name),
                           normed, is_common);
  }

  /// Sums `partial` over `group`, adds the residual and normalises.
  Tokens add_and_norm(const std::string& name, const Region& partial, const Region& residual, Group group) const {
    const std::string schedule = parts_.schedule_at("all-reduce");
    const Regions results =
        parts_.embed(name + " norm", group,
                     parts_.part("ar-norm", {{"tokens", partial.rows.size()}, {"hidden", model_.hidden}}, model_.dtype),
                     schedule == "fused" || schedule == "split" ? schedule : "serial",
                     {{"input", b_.handed_on(name + " result", partial, model_.dtype)},
                      {"residual", b_.handed_on(name + " residual", residual, model_.dtype)}});
    return {results.at("out"), results.at("residual_out")};
  }

  /// A row-parallel projection: it maps this rank's columns back onto the residual stream.
  Tokens project_back(const std::string& name, const Region& columns, WeightFormat format, const Region& residual) {
    const Projection& projection =
        note(name, WeightSplit::by_inputs, {tokens_, model_.hidden, columns.columns.size()}, format);
    const std::string schedule = parts_.schedule_at(step_.is_sequence_parallel ? name : "all-reduce");
    const bool sums_with_norm =
        !step_.is_sequence_parallel && (schedule == "serial" || schedule == "fused" || schedule == "split");
    const Region result = parts_.multiply(projection, step_.is_sequence_parallel ? "gemm-rs" : "gemm-ar",
                                          sums_with_norm ? parts_.alone : parts_.tensor_group, schedule, columns);
    return add_and_norm(name, result, residual, sums_with_norm ? parts_.tensor_group : parts_.alone);
  }

  Tokens mlp(const Tokens& x) {
    const int64_t width = step_.share_of(model_.mlp_width);
    const Region widened = project_out("mlp-up", x.normed, (model_.is_gated ? 2 : 1) * width, formats().mlp.up);
    if (!model_.is_gated)
      return project_back("mlp-down",
                          parts_.pass("activation", widened, Pointwise::activation, 2 * b_.bytes_of(widened)),
                          formats().mlp.down, x.residual);
    const Region activated = b_.scratch("activated", tokens_, width, model_.dtype);
    b_.launch("activation", SwiGlu{widened, activated}, Pointwise::activation, 3 * b_.bytes_of(activated));
    b_.promise(result_of(SwiGlu{widened, activated}, b_.rank()));
    return project_back("mlp-down", activated, formats().mlp.down, x.residual);
  }

  Region collective(const char* op, const Region& tokens) const {
    Query query = parts_.part(op, {}, model_.dtype);
    query.options.get<TensorOptions>().shape = {tokens.rows.size(), tokens.columns.size()};
    return parts_.embed(op, parts_.tensor_group, query, "serial", {{"input", b_.handed_on(op, tokens, model_.dtype)}})
        .at("out");
  }

  Tokens experts(const Tokens& x) {
    // Without expert parallelism, every rank has a slice of each expert, and needs all tokens.
    const bool gathers = step_.ep == 1 && step_.is_sequence_parallel;
    const Region tokens = gathers ? collective("all-gather", x.normed) : x.normed;
    const Region scores =
        project("router", tokens, model_.experts.count, WeightFormat::plain(model_.dtype), /*is_common=*/true);
    parts_.stream("top-k", 2 * b_.bytes_of(scores));
    const Region results = parts_.experts("experts", kind_, tokens);
    return add_and_norm("experts", gathers ? collective("reduce-scatter", results) : results, x.residual,
                        step_.is_sequence_parallel ? parts_.alone : parts_.tensor_group);
  }

  /// Each sequence's cached keys, and then its new ones.
  Region with_cache(const Region& fresh, const Requests& some) const {
    const int64_t past = some.keys - some.queries;
    if (past == 0) return fresh;
    // An executor knows inputs by their names.
    const char* name = &some == &step_.requests.front() ? "cache" : "prompt's cache";
    const Region cache = b_.input(name, some.batch * past, fresh.columns.size(), step_.kv_dtype);
    const Region all = b_.between("keys and values", some.batch * some.keys, fresh.columns.size(), step_.kv_dtype);
    for (int64_t sequence = 0; b_.wants_promises() && sequence < some.batch; ++sequence) {
      const Range rows = all.rows.part(sequence, some.batch);
      b_.hand_on({cache.with_rows(cache.rows.part(sequence, some.batch))},
                 all.with_rows({rows.begin, rows.begin + past}));
      b_.hand_on({fresh.with_rows(fresh.rows.part(sequence, some.batch))},
                 all.with_rows({rows.begin + past, rows.end}));
    }
    return all;
  }

  Region attend(const AttentionShape& shape, const Region& queries, const Region& keys, const Region& values) const {
    const Attention attention{
        shape, queries, keys, values,
        b_.scratch("attended", queries.rows.size(), shape.heads * shape.value_width, model_.dtype)};
    b_.launch(Stream::main, "attention", attention);
    b_.promise(results_of(attention, b_.rank()).front());
    return attention.out;
  }

  Region attention(const Region& normed) {
    const auto [queries, fresh] = model_.is_latent() ? project_latent(normed) : project_heads(normed);
    const Region out = b_.between("attention results", tokens_, step_.heads() * model_.value_width, model_.dtype);
    Range rows;
    for (const Requests& some : step_.requests) {
      rows = {rows.end, rows.end + some.tokens()};
      const AttentionShape shape = step_.attention(some, kind_.layer);
      const Region own = queries.with_rows(rows);
      const Region cached = with_cache(fresh.with_rows(rows), some);
      b_.hand_on({shape.latent         ? attend_in_latent_space(shape, own, cached)
                  : model_.is_latent() ? attend_to_expanded(shape, own, cached)
                                       : attend(shape, own, part_of(cached, 0, 2), part_of(cached, 1, 2))},
                 out.with_rows(rows));
    }
    b_.hand_on({}, out.with_rows({rows.end, tokens_}));
    return out;
  }

  // These two return the queries, and what goes into the cache.

  std::pair<Region, Region> project_heads(const Region& normed) {
    const int64_t queries = step_.heads() * model_.head_width;
    Region all = project_out("qkv", normed, queries + step_.cached_width(), formats().qkv);
    const double rotated = 2 * b_.bytes_of(columns_of(all, 0, queries + step_.cached_width() / 2));
    if (model_.vectors.head_norms) all = parts_.pass("head norms", all, Pointwise::norm, rotated);
    if (model_.positions == 0) all = parts_.pass("rope", all, Pointwise::rope, rotated);
    return {columns_of(all, 0, queries), columns_of(all, queries, step_.cached_width())};
  }

  std::pair<Region, Region> project_latent(const Region& normed) {
    const int64_t rank = model_.latent.query_rank;
    const int64_t width = step_.heads() * model_.head_width;
    const int64_t first = rank > 0 ? rank : width;
    const Region down = project_out("qkv", normed, first + step_.cached_width(), formats().qkv, /*is_common=*/rank > 0);
    const Region all = parts_.pass("latent norms", down, Pointwise::norm,
                                   2 * b_.bytes_of(columns_of(down, first - rank, rank + model_.latent.key_rank)));
    const Region queries =
        rank > 0 ? project("query-up", columns_of(all, 0, rank), width, formats().query_up) : columns_of(all, 0, width);
    return {parts_.pass("rope", queries, Pointwise::rope,
                        2 * b_.bytes_of(columns_of(queries, 0, (step_.heads() + 1) * model_.latent.rope))),
            columns_of(all, first, step_.cached_width())};
  }

  /// Each head's own columns, and then the rotary ones.
  Region with_rope(const std::string& name, const Region& own,
                   const std::function<Region(int64_t head)>& rope_of) const {
    const int64_t heads = step_.heads();
    const int64_t width = own.columns.size() / heads;
    const Region all = b_.between(name, own.rows.size(), heads * (width + model_.latent.rope), model_.dtype);
    for (int64_t head = 0; b_.wants_promises() && head < heads; ++head) {
      b_.hand_on({part_of(own, head, heads)}, columns_of(part_of(all, head, heads), 0, width));
      b_.hand_on({rope_of(head)}, columns_of(part_of(all, head, heads), width, model_.latent.rope));
    }
    return all;
  }

  Region attend_to_expanded(const AttentionShape& shape, const Region& queries, const Region& latent) {
    const auto [query_rank, key_rank, rope] = model_.latent;
    const int64_t own = shape.heads * (shape.width - rope);
    const Region up =
        project("key-up", columns_of(latent, 0, key_rank), own + shape.heads * shape.value_width, formats().key_up);
    const Region shared = columns_of(latent, key_rank, rope);
    const Region keys = with_rope("keys", columns_of(up, 0, own), [&](int64_t /*unused*/) { return shared; });
    parts_.stream("join keys", 2 * b_.bytes_of(keys));
    return attend(shape, queries, keys, columns_of(up, own, shape.heads * shape.value_width));
  }

  /// The first `depth` columns of each head, times a weight of its own.
  Region by_heads(const std::string& name, const Region& input, int64_t depth, int64_t width) const {
    const int64_t heads = step_.heads();
    const Region weights = b_.weight(name + " weight", heads * width, depth, model_.dtype);
    const Region out = b_.scratch(name, input.rows.size(), heads * width, model_.dtype);
    Gemm gemm{.grouped = true};
    for (int64_t head = 0; head < heads; ++head) {
      const Product& product = gemm.products.emplace_back(Product{columns_of(part_of(input, head, heads), 0, depth),
                                                                  weights.with_rows(weights.rows.part(head, heads)),
                                                                  part_of(out, head, heads)});
      if (b_.wants_promises()) b_.promise(product.out, {{b_.rank(), product.input, b_.rank(), product.weight}});
    }
    b_.launch(Stream::main, name, std::move(gemm));
    return out;
  }

  Region attend_in_latent_space(const AttentionShape& shape, const Region& queries, const Region& cached) const {
    const int64_t own = model_.head_width - model_.latent.rope;
    const Region absorbed = with_rope(
        "latent queries", by_heads("absorb keys", queries, own, shape.value_width),
        [&](int64_t head) { return columns_of(part_of(queries, head, shape.heads), own, model_.latent.rope); });
    return by_heads("absorb values", attend(shape, absorbed, cached, columns_of(cached, 0, shape.value_width)),
                    shape.value_width, model_.value_width);
  }

  const StepParts& parts_;
  Builder& b_;
  const ModelStep& step_;
  const Architecture& model_;
  const LayerKind& kind_;
  int64_t tokens_;
  std::vector<Projection> projections_;
};

}  // namespace

std::vector<Projection> forward_layer(const StepParts& parts, const LayerKind& kind) {
  return Forward(parts, kind).build();
}

}  // namespace fusesim
