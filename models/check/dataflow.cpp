#include "fusesim/models/check/dataflow.hpp"

#include <algorithm>
#include <iterator>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim::checking {
namespace {

/// A sum that is added to itself again and again doubles each time.
void require_few_terms(size_t count) {
  constexpr size_t most_terms = 200'000;
  check_interruption();
  if (count > most_terms) fail("an element is a sum of more than {} terms, which are too many to check", most_terms);
}

// The first three expressions. What is computed from unwritten memory is spoilt, and not reported again.
constexpr int unwritten = 0;
constexpr int spoilt = 1;
constexpr int zero = 2;

constexpr int no_reader = -1;

Rectangle box_of(const Region& region) { return {region.rows, region.columns}; }
Rectangle at_origin(const Region& region) { return {{0, region.rows.size()}, {0, region.columns.size()}}; }

}  // namespace

/// One addend of an element (r, c), apart from its factor. A plain term is input[r + row, c + column]. A product is the
/// sum over d in [depth_begin, depth_end) of input[r + row, d] x weight[c + column, d + skew]. A function takes those
/// columns of row r + row, and the term is element c + column of its result.
struct Dataflow::Term {
  std::string_view function;  ///< The phrase of its KernelFunction, if it has one.
  float epsilon = 0;
  int rank = 0;
  int buffer = 0;
  int64_t row = 0;
  int64_t column = 0;
  int weight_rank = -1;
  int weight_buffer = -1;
  int64_t skew = 0;
  int64_t depth_begin = 0;
  int64_t depth_end = 0;
  double factor = 1;
  int formula = -1;  ///< An index into `formulas_`.
  bool has_epsilon = false;

  auto operator<=>(const Term&) const = default;

  bool is_plain() const { return weight_rank < 0 && function.empty(); }

  /// Sorts terms, counts equal ones together, and joins products over adjacent depths.
  static void normalise(std::vector<Term>& terms) {
    std::ranges::sort(terms);
    std::vector<Term> joined;
    for (const Term& term : terms) {
      Term twin = joined.empty() ? Term{.rank = -1} : joined.back();
      Term sequel = twin;
      twin.factor = term.factor;
      sequel.depth_begin = sequel.depth_end;
      sequel.depth_end = term.depth_end;
      if (term == twin) {
        joined.back().factor += term.factor;
      } else if (term.function.empty() && term == sequel) {
        joined.back().depth_end = term.depth_end;
      } else {
        joined.push_back(term);
      }
    }
    terms = std::move(joined);
  }
};

Dataflow::Dataflow(Context& context)
    : context_(context),
      expressions_{{Expression::Kind::unwritten}, {Expression::Kind::spoilt}, {Expression::Kind::zero}},
      memory_(context.ranks()),
      readers_(context.ranks()),
      is_promised_(context.ranks()) {
  for (int rank = 0; rank < context.ranks(); ++rank) {
    const Program& program = context.program(rank);
    for (const Buffer& buffer : program.buffers) {
      const auto number = static_cast<int>(memory_[rank].size());
      const Expression input{.kind = Expression::Kind::input, .rank = owner_of(rank, number), .buffer = number};
      const Rectangle whole{{0, buffer.rows}, {0, buffer.columns}};
      memory_[rank].emplace_back(whole, buffer.role == Buffer::Role::input ? make(input) : Value{unwritten});
      readers_[rank].emplace_back(whole, no_reader);
    }
    is_promised_[rank].resize(program.buffers.size());
    for (const Promise& promise : program.promises) is_promised_[rank].at(promise.region.buffer) = true;
  }
}

int Dataflow::owner_of(int rank, int buffer) const {
  return context_.program(rank).buffers.at(buffer).replicated ? 0 : rank;
}

Dataflow::Value Dataflow::make(const Expression& expression) {
  expressions_.push_back(expression);
  return {static_cast<int>(expressions_.size()) - 1};
}

std::vector<Dataflow::Piece> Dataflow::load(TaskId id, const Place& place) {
  const Region& region = place.region;
  std::vector<Piece> pieces;
  memory_[place.rank][region.buffer].read(box_of(region), [&](const Rectangle& box, Value value) {
    if (value.expression == unwritten) {
      context_.report(Finding::Kind::unready_read,
                      fmt::format("{} reads {} before anything has written it", context_.describe(id),
                                  context_.describe(Place{place.rank, {region.buffer, box.rows, box.columns}})));
      value.expression = spoilt;
    }
    pieces.push_back({box.shifted(-region.rows.begin, -region.columns.begin),
                      value.shifted(region.rows.begin, region.columns.begin)});
  });
  return context_.program(place.rank).buffers[region.buffer].is_handed_on ? take_as_stage(id, place) : pieces;
}

std::vector<Dataflow::Piece> Dataflow::take_as_stage(TaskId id, const Place& place) {
  const Region& region = place.region;
  readers_[place.rank][region.buffer].change(box_of(region), [&](const Rectangle& /*unused*/, int& reader) {
    reader = place.rank == id.rank ? id.index : std::max(reader, 0);
  });
  const Value stage = make({.kind = Expression::Kind::input, .rank = place.rank, .buffer = region.buffer});
  return {{at_origin(region), stage.shifted(region.rows.begin, region.columns.begin)}};
}

std::vector<Dataflow::Piece> Dataflow::load_operand(TaskId id, const Region& region, bool is_stage) {
  std::vector<Piece> pieces = load(id, {id.rank, region});
  return is_stage ? take_as_stage(id, {id.rank, region}) : pieces;
}

void Dataflow::add_onto(RectangleMap<Value>& map, const std::vector<Piece>& pieces) {
  for (const Piece& piece : pieces) {
    map.change(piece.box, [&](const Rectangle& /*unused*/, Value& value) {
      value = value.expression == zero ? piece.value : make({Expression::Kind::sum, value, piece.value});
    });
  }
}

void Dataflow::store(TaskId id, const Place& place, const RectangleMap<Value>& result) {
  readers_[place.rank][place.region.buffer].read(box_of(place.region), [&](const Rectangle& /*unused*/, int reader) {
    if (reader == no_reader) return;
    context_.report(Finding::Kind::malformed,
                    fmt::format("{} changes {} after {} took it as promised", context_.describe(id),
                                context_.describe(place), context_.describe(TaskId{place.rank, reader})));
  });
  const int64_t top = place.region.rows.begin;
  const int64_t left = place.region.columns.begin;
  result.read(at_origin(place.region), [&](const Rectangle& box, Value value) {
    memory_[place.rank][place.region.buffer].change(
        box.shifted(top, left), [&](const Rectangle& /*unused*/, Value& held) { held = value.shifted(-top, -left); });
  });
}

void Dataflow::sum(TaskId id, const std::vector<Place>& sources, const std::vector<Place>& targets, bool accumulate) {
  RectangleMap<Value> total(at_origin(targets.front().region), {zero});
  const auto buffer_of = [&](const Place& place) -> const Buffer& {
    return context_.program(place.rank).buffers[place.region.buffer];
  };
  const bool is_handed_on = buffer_of(targets.front()).is_handed_on;
  for (const Place& source : sources) {
    add_onto(total, is_handed_on ? load_operand(id, source.region, buffer_of(source).role != Buffer::Role::input)
                                 : load(id, source));
  }
  for (const Place& target : targets) {
    RectangleMap<Value> result = total;
    if (accumulate) add_onto(result, load(id, target));
    store(id, target, result);
  }
}

void Dataflow::multiply(TaskId id, const Product& product, double scale) {
  if (product.out.empty()) return;
  const auto operand = [&](const Region& region) {
    return load_operand(id, region, is_promised_[id.rank][region.buffer]);
  };
  const std::vector<Piece> weights = operand(product.weight);
  std::vector<Piece> products;
  for (const Piece& input : operand(product.input)) {
    for (const Piece& weight : weights) {
      const Range depth = input.box.columns.overlap(weight.box.columns);
      if (depth.empty()) continue;
      products.push_back({{input.box.rows, weight.box.rows},
                          make({Expression::Kind::product, input.value, weight.value, depth}).times(scale)});
    }
  }
  RectangleMap<Value> result(at_origin(product.out), {zero});
  add_onto(result, products);
  store(id, {id.rank, product.out}, result);
}

void Dataflow::weighted_sum(TaskId id, const std::vector<std::pair<Region, double>>& terms, const Region& out) {
  RectangleMap<Value> total(at_origin(out), {zero});
  for (const auto& [term, factor] : terms) {
    std::vector<Piece> pieces = load(id, {id.rank, term});
    for (Piece& piece : pieces) piece.value.factor *= factor;
    add_onto(total, pieces);
  }
  store(id, {id.rank, out}, total);
}

void Dataflow::apply(TaskId id, const Contribution& function, const std::vector<Region>& operands, const Region& out) {
  if (out.empty()) return;
  for (const Region& operand : operands)
    load_operand(id, operand, context_.program(id.rank).buffers[operand.buffer].role != Buffer::Role::input);
  if (function.formula && std::ranges::count(formulas_, *function.formula) == 0) formulas_.push_back(*function.formula);
  functions_.push_back(function);
  store(
      id, {id.rank, out},
      {at_origin(out), make({.kind = Expression::Kind::function, .buffer = static_cast<int>(functions_.size()) - 1})});
}

/// The term of a contribution, for a box whose corner is at (top, left).
Dataflow::Term Dataflow::term_of(const Contribution& part, int64_t top, int64_t left) const {
  const Region& input = part.input;
  Term term{part.function != nullptr ? part.function->phrase : "",
            part.epsilon,
            owner_of(part.rank, input.buffer),
            input.buffer,
            input.rows.begin - top,
            input.columns.begin - left};
  term.factor = part.factor;
  term.has_epsilon = part.function != nullptr && part.function->has_epsilon;
  if (part.formula) term.formula = static_cast<int>(std::ranges::find(formulas_, *part.formula) - formulas_.begin());
  if (part.weight) {
    term.weight_rank = owner_of(part.weight_rank, part.weight->buffer);
    term.weight_buffer = part.weight->buffer;
    term.skew = part.weight->columns.begin - input.columns.begin;
  }
  if (term.is_plain()) return term;
  term.column = (part.weight ? part.weight->rows.begin : 0) - left;
  term.depth_begin = input.columns.begin;
  term.depth_end = input.columns.end;
  return term;
}

bool Dataflow::collect_terms(Value value, std::vector<Term>& terms) const {  // NOLINT(misc-no-recursion)
  size_t visited = 0;
  for (std::vector<Value> open{value}; !open.empty();) {
    require_few_terms(std::max(++visited, terms.size()));
    const Value next = open.back();
    open.pop_back();
    const Expression& expression = expressions_[next.expression];
    if (next.expression == spoilt) return false;
    if (expression.kind == Expression::Kind::input) {
      terms.push_back({.rank = expression.rank,
                       .buffer = expression.buffer,
                       .row = next.row,
                       .column = next.column,
                       .factor = next.factor});
    } else if (expression.kind == Expression::Kind::function) {
      terms.push_back(term_of(functions_[expression.buffer], -next.row, -next.column));
      terms.back().factor = next.factor;
    } else if (expression.kind == Expression::Kind::sum) {
      open.push_back(expression.left.shifted(next.row, next.column).times(next.factor));
      open.push_back(expression.right.shifted(next.row, next.column).times(next.factor));
    } else if (expression.kind == Expression::Kind::product && !collect_products(next, terms)) {
      return false;
    }
  }
  return true;
}

bool Dataflow::collect_products(Value value, std::vector<Term>& terms) const {  // NOLINT(misc-no-recursion)
  const Expression& product = expressions_[value.expression];
  std::vector<Term> inputs;
  std::vector<Term> weights;
  if (!collect_terms(product.left, inputs) || !collect_terms(product.right, weights)) return false;
  for (const Term& input : inputs) {
    require_few_terms(terms.size() + weights.size());
    for (const Term& weight : weights) {
      if (!input.is_plain() || !weight.is_plain())
        fail("check cannot follow a product of results that no promise names");
      const Range depth = product.depth.shifted(input.column);
      terms.push_back({"", 0, input.rank, input.buffer, input.row + value.row, weight.row + value.column, weight.rank,
                       weight.buffer, weight.column - input.column, depth.begin, depth.end,
                       value.factor * input.factor * weight.factor});
    }
  }
  return true;
}

std::string Dataflow::describe(const std::vector<Term>& terms, const Rectangle& box) const {
  constexpr size_t most_named = 3;
  std::vector<std::string> names;
  for (const Term& term : std::span(terms).first(std::min(terms.size(), most_named))) {
    const Rectangle source = box.shifted(term.row, term.column);
    const Range depth{term.depth_begin, term.depth_end};
    names.push_back(fmt::format(
        "{}{}{}", term.factor == 1 ? "" : fmt::format("{:g} x ", term.factor), term.function,
        context_.describe(Place{term.rank, {term.buffer, source.rows, term.is_plain() ? source.columns : depth}})));
    if (term.has_epsilon) {
      names.back() += fmt::format(" times {} with epsilon {:g}",
                                  context_.program(term.weight_rank).buffers[term.weight_buffer].name, term.epsilon);
    }
    if (term.is_plain() || !term.function.empty()) continue;
    names.back() += " x " + context_.describe(Place{term.weight_rank,
                                                    {term.weight_buffer, source.columns, depth.shifted(term.skew)}});
  }
  if (terms.size() > most_named) names.push_back(fmt::format("{} more", terms.size() - most_named));
  return join(names);
}

void Dataflow::check_promise(int rank, const Promise& promise) {
  const Region& region = promise.region;
  std::vector<Term> wanted;
  for (const Contribution& part : promise.contributions) {
    if (!part.input.columns.empty()) wanted.push_back(term_of(part, region.rows.begin, region.columns.begin));
  }
  readers_[rank][region.buffer].change(box_of(region),
                                       [](const Rectangle& /*unused*/, int& reader) { reader = no_reader; });
  Term::normalise(wanted);

  memory_[rank][region.buffer].read(box_of(region), [&](const Rectangle& box, Value value) {
    const auto where = [&] { return context_.describe(Place{rank, {region.buffer, box.rows, box.columns}}); };
    if (value.expression == unwritten)
      return context_.report(Finding::Kind::missing_output, "no task writes " + where());
    std::vector<Term> held;
    if (!collect_terms(value, held)) return;
    Term::normalise(held);
    if (held == wanted) return;
    std::vector<Term> lacking;
    std::vector<Term> extra;
    std::ranges::set_difference(wanted, held, std::back_inserter(lacking));
    std::ranges::set_difference(held, wanted, std::back_inserter(extra));
    std::vector<std::string> faults;
    if (!lacking.empty()) faults.push_back("lacks " + describe(lacking, box));
    if (!extra.empty()) faults.push_back("should not add " + describe(extra, box));
    context_.report(Finding::Kind::wrong_output, fmt::format("{} {}", where(), join(faults, ", and ")));
  });
}

void Dataflow::check_promises(int rank) {
  for (const Promise& promise : context_.program(rank).promises) check_promise(rank, promise);
  const std::vector<Buffer>& buffers = context_.program(rank).buffers;
  for (int number = 0; number < std::ssize(buffers); ++number) {
    readers_[rank][number].read(
        {{0, buffers[number].rows}, {0, buffers[number].columns}}, [&](const Rectangle& box, int reader) {
          if (reader == no_reader) return;
          context_.report(Finding::Kind::malformed,
                          fmt::format("no promise says what {} finds in {}", context_.describe(TaskId{rank, reader}),
                                      context_.describe(Place{rank, {number, box.rows, box.columns}})));
        });
  }
}

}  // namespace fusesim::checking
