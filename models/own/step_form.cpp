#include "fusesim/models/own/step_form.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr size_t longest_name = 64;

void require_same_shape(const own::Box& a, const own::Box& b) {
  if (a.rows.size() != b.rows.size() || a.columns.size() != b.columns.size())
    fail("{} and {} differ in shape", text_of(a), text_of(b));
}

bool overlap(const own::Box& a, const own::Box& b) {
  return a.buffer == b.buffer && !a.rows.overlap(b.rows).empty() && !a.columns.overlap(b.columns).empty();
}

/// `check` orders whole steps, so it cannot see a race among the threads of one step.
void require_apart(const own::Box& written, const own::Box& other) {
  if (overlap(written, other))
    fail("it writes {} while it uses {}, which races within the step", text_of(written), text_of(other));
}

/// Work that goes element by element may also be done in place.
void require_apart_or_same(const own::Box& written, const own::Box& other) {
  if (written != other) require_apart(written, other);
}

void require_stream(int stream) {
  if (stream < 0 || stream >= own::most_streams)
    fail("there is no stream {}; the streams are 0 to {}", stream, own::most_streams - 1);
}

/// Sums are rounded once, and 8 bits are too few for that.
void require_summable(const own::Box& box, DType dtype) {
  if (size_of(dtype) < 2) fail("{} is {}, which can be copied but not added up", text_of(box), name_of(dtype));
}

/// The part of a step that must be the same on all ranks; empty for a step that involves no collective or barrier.
std::string common_part(const own::Step& step) {
  const std::string kind = step_names()[step.work.index()];
  const auto listed = [](const std::vector<own::Box>& boxes) {
    std::vector<std::string> texts(boxes.size());
    std::ranges::transform(boxes, texts.begin(), [](const own::Box& box) { return text_of(box); });
    return join(texts, " ");
  };
  if (const auto* gather = std::get_if<own::AllGather>(&step.work))
    return fmt::format("{} of {} to {}", kind, gather->source.buffer, listed(gather->targets));
  if (const auto* scatter = std::get_if<own::ReduceScatter>(&step.work))
    return fmt::format("{} of {}", kind, listed(scatter->sources));
  if (const auto* reduce = std::get_if<own::AllReduce>(&step.work))
    return fmt::format("{} of {} to {}", kind, text_of(reduce->source), text_of(reduce->target));
  return std::holds_alternative<own::Barrier>(step.work) ? kind : "";
}

}  // namespace

const std::vector<std::string>& step_names() {
  static const auto names = []<typename... Kinds>(std::type_identity<std::variant<Kinds...>>) {
    return std::vector<std::string>{Kinds::name...};
  }(std::type_identity<own::Work>{});
  return names;
}

std::string text_of(const own::Box& box) {
  return fmt::format("{}[{}:{}, {}:{}]", box.buffer, box.rows.begin, box.rows.end, box.columns.begin, box.columns.end);
}

void require_plain_name(std::string_view what, const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (name.empty() || name.size() > longest_name || !std::ranges::all_of(name, is_plain)) {
    fail("'{}' is no name for a {}: take 1 to {} letters, digits, '-', '_' and '.'",
         printable(name.substr(0, longest_name)), what, longest_name);
  }
}

void require_same_collectives(const OwnSchedule& schedule) {
  const auto calls_of = [&](int rank) {
    std::vector<std::string> calls;
    for (const own::Step& step : schedule.steps(rank)) {
      if (std::string call = common_part(step); !call.empty()) calls.push_back(std::move(call));
    }
    calls.emplace_back("no more");
    return calls;
  };
  const std::vector<std::string> first = calls_of(0);
  for (int rank = 1; rank < schedule.ranks(); ++rank) {
    const std::vector<std::string> calls = calls_of(rank);
    if (const auto [theirs, own] = std::ranges::mismatch(first, calls); own != calls.end()) {
      throw CheckFailed(
          fmt::format("all ranks must call the same barriers and collectives, but after {} of them "
                      "rank 0 calls {:.200}, and rank {} {:.200}",
                      own - calls.begin(), *theirs, rank, *own));
    }
  }
}

DType StepForm::read(const own::Box& box, int rank) const {
  const Buffer& buffer = schedule_.find(box.buffer, rank);
  const auto within = [](Range range, int64_t size) {
    return 0 <= range.begin && range.begin <= range.end && range.end <= size;
  };
  if (!within(box.rows, buffer.rows) || !within(box.columns, buffer.columns))
    fail("{} lies outside that buffer, which on rank {} is {} x {}", text_of(box), rank, buffer.rows, buffer.columns);
  return buffer.dtype;
}

DType StepForm::written(const own::Box& box, int rank) const {
  if (schedule_.find(box.buffer, rank).role == Buffer::Role::input)
    fail("{} is an input, and is not written", box.buffer);
  return read(box, rank);
}

void StepForm::passes(const own::Box& source, int from, const own::Box& target, int to) const {
  const DType before = read(source, from);
  const DType after = written(target, to);
  require_same_shape(source, target);
  if (from == to) require_apart_or_same(target, source);
  // `check` follows symbols, and would not notice digits that are lost.
  const DType usual = schedule_.result_dtype();
  if (after != before && after != usual && (after != DType::fp32 || before == DType::int32)) {
    fail("{} is {}, and {} is {}; data may change only to {} or widen to fp32", source.buffer, name_of(before),
         target.buffer, name_of(after), name_of(usual));
  }
}

void StepForm::blocks(const std::vector<own::Box>& boxes) const {
  if (std::ssize(boxes) != schedule_.ranks()) fail("it lists {} boxes for {} ranks", boxes.size(), schedule_.ranks());
  for (const own::Box& box : boxes) {
    read(box, rank_);
    if (box.buffer != boxes.front().buffer || box.columns != boxes.front().columns)
      fail("{} and {} must be of the same buffer and columns", text_of(boxes.front()), text_of(box));
  }
}

void StepForm::require(const own::Step& step) const {
  at_place(step_names()[step.work.index()], [&] {
    require_stream(step.stream);
    if (step.label.size() > longest_name) fail("a label has {} bytes at most", longest_name);
    std::visit(*this, step.work);
  });
}

void StepForm::operator()(const own::Gemm& gemm) const {
  const Query& shape = schedule_.shape_;
  if (!shape.multiplies()) fail("{} has nothing to multiply", shape.op->name);
  constexpr size_t most_products = 512;
  if (gemm.products.empty() || gemm.products.size() > most_products) fail("it takes 1 to {} products", most_products);
  for (const own::Product& product : gemm.products) {
    for (const own::Product& other : gemm.products) {
      require_apart(product.out, other.input);
      require_apart(product.out, other.weight);
      if (&other != &product) require_apart(product.out, other.out);
    }
  }
  for (const auto& [input, weight, out] : gemm.products) {
    if (read(input, rank_) != shape.dtype || read(weight, rank_) != shape.dtype)
      fail("{} and {} must both be {}", input.buffer, weight.buffer, name_of(shape.dtype));
    if (const DType dtype = written(out, rank_); dtype != shape.out_dtype && dtype != DType::fp32)
      fail("{} must be {} or fp32", out.buffer, name_of(shape.out_dtype));
    if (input.rows.size() != out.rows.size() || weight.rows.size() != out.columns.size() ||
        input.columns.size() != weight.columns.size())
      fail("{} times the transpose of {} does not give {}", text_of(input), text_of(weight), text_of(out));
  }
}

void StepForm::operator()(const own::Sum& sum) const {
  const DType dtype = written(sum.out, rank_);
  if (sum.terms.size() > 1) require_summable(sum.out, dtype);
  for (const own::Box& term : sum.terms) passes(term, rank_, sum.out, rank_);
}

void StepForm::operator()(const own::Norm& norm) const {
  for (const own::Box* out : {&norm.residual_out, &norm.out}) {
    require_summable(*out, written(*out, rank_));
    passes(norm.input, rank_, *out, rank_);
    passes(norm.residual, rank_, *out, rank_);
    require_apart(*out, norm.weight);
  }
  require_apart(norm.out, norm.residual_out);
  read(norm.weight, rank_);
  require_same_shape(norm.weight, norm.input.with_rows({0, 1}));
}

void StepForm::operator()(const own::Quantise& quantise) const {
  require_summable(quantise.input, read(quantise.input, rank_));
  const Contribution* promised = schedule_.promised(quantised_function);
  const DType codes = written(quantise.out, rank_);
  if (promised == nullptr || codes != promised->codes || written(quantise.scales, rank_) != DType::fp32)
    fail("{} must be of the dtype of --quant, and {} fp32", quantise.out.buffer, quantise.scales.buffer);
  require_apart(quantise.scales, quantise.input);
  require_same_shape(quantise.input, quantise.out);
  require_same_shape(quantise.scales, quantise.out.with_columns({0, 1}));
}

void StepForm::operator()(const own::Copy& copy) const {
  passes(copy.source, copy.from, copy.target, copy.to);
  if (copy.from != rank_ && copy.to != rank_)
    fail("rank {} cannot copy from rank {} to rank {}", rank_, copy.from, copy.to);
  if (!copy.notify.empty()) require_plain_name("flag", copy.notify);
  if (copy.sms < 0) fail("it cannot take {} SMs", copy.sms);
  if (copy.accumulate && copy.sms == 0) fail("a copy engine cannot add; give the copy some SMs");
  if (copy.accumulate) require_summable(copy.target, read(copy.target, copy.to));
}

void StepForm::operator()(const own::Signal& signal) const {
  schedule_.require_rank(signal.to);
  require_plain_name("flag", signal.flag);
}

void StepForm::operator()(const own::Wait& wait) const {
  require_plain_name("flag", wait.flag);
  if (wait.count < 1) fail("a count of {} waits for nothing", wait.count);
}

void StepForm::operator()(const own::Follow& follow) const { require_stream(follow.other); }

void StepForm::operator()(const own::AllGather& gather) const {
  blocks(gather.targets);
  passes(gather.source, rank_, gather.targets[rank_], rank_);
}

void StepForm::operator()(const own::ReduceScatter& scatter) const {
  require_summable(scatter.target, written(scatter.target, rank_));
  blocks(scatter.sources);
  passes(scatter.sources[rank_], rank_, scatter.target, rank_);
}

void StepForm::operator()(const own::AllReduce& reduce) const {
  require_summable(reduce.target, written(reduce.target, rank_));
  passes(reduce.source, rank_, reduce.target, rank_);
}

}  // namespace fusesim
