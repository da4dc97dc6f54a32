#include "fusesim/models/own/step_form.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/knob_flags.hpp"
#include "fusesim/models/own/persistent_kernels.hpp"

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

void require_sms(int sms) {
  if (sms < 0 || sms > most_ranks) fail("it cannot take {} SMs", sms);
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

std::string text_of(Group group) {
  return group.stride == 1 ? fmt::format("{}:{}", group.first, group.last() + 1)
                           : fmt::format("{}:{}:{}", group.first, group.last() + 1, group.stride);
}

std::string text_of(Portion portion) {
  return portion.count == 1 ? fmt::format("{}/{}", portion.first, portion.parts)
                            : fmt::format("{}:{}/{}", portion.first, portion.first + portion.count, portion.parts);
}

Query with_knobs_of(const own::Shipped& shipped, Query query) {
  const ScheduleKind& kind = find_schedule(find_op(query.op->name), shipped.schedule);
  Flags knobs;
  for (const std::string& word : split(shipped.knobs, " ")) {
    const std::vector<std::string> sides = split(word, "=");
    if (sides.size() != 2) fail("'{}' is not KNOB=VALUE, as in chunks=4", printable(word));
    knobs[kind.knobs.at(index_of_name(kind.name + " knob", sides[0], kind.knobs))] = sides[1];
  }
  read_knobs(knobs, query);
  query.schedule = &kind;
  return query;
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

Group StepForm::ranks_of(int rank, Group group) const {
  if (rank != everyone) schedule_.require_rank(rank);
  if (group.size < 0 || group.stride < 1 || group.first < 0 ||
      group.first + (group.size - int64_t{1}) * group.stride >= schedule_.ranks())
    fail("its group has ranks outside 0 to {}", schedule_.ranks() - 1);
  return ranks_in(rank, group, schedule_.ranks());
}

Group StepForm::own_group(Group group) const {
  const Group all = ranks_of(everyone, group);
  if (!all.contains(rank_)) fail("rank {} is not in its group {}", rank_, text_of(group));
  return all;
}

int StepForm::place_in(Group group, const std::string& algorithm, int sms) const {
  if (!algorithm.empty()) index_of_name("algorithm", algorithm, algorithm_names());
  require_sms(sms);
  return own_group(group).index_of(rank_);
}

void StepForm::blocks(const std::vector<own::Box>& boxes, Group group) const {
  const int ranks = own_group(group).size;
  if (std::ssize(boxes) != ranks) fail("it lists {} boxes for {} ranks", boxes.size(), ranks);
  for (const own::Box& box : boxes) {
    read(box, rank_);
    if (box.buffer != boxes.front().buffer || box.columns != boxes.front().columns)
      fail("{} and {} must be of the same buffer and columns", text_of(boxes.front()), text_of(box));
  }
}

void StepForm::require() const {
  at_place(step_names()[step_.work.index()], [&] {
    require_stream(step_.stream);
    if (step_.label.size() > longest_name) fail("a label has {} bytes at most", longest_name);
    const std::vector<own::Step>& before = schedule_.steps(rank_);
    const auto is_shipped = [](const own::Step& step) { return std::holds_alternative<own::Shipped>(step.work); };
    if (!before.empty() && (is_shipped(step_) || is_shipped(before.front())))
      fail("a shipped schedule must be the only step");
    std::visit(*this, step_.work);
  });
}

void StepForm::operator()(const own::Gemm& gemm) const {
  if (step_.in_kernel) fail("the library's GEMM is a launch of its own; inside a kernel, use tiles");
  multiplies(gemm.products);
}

void StepForm::operator()(const own::Tiles& tiles) const {
  multiplies(tiles.products);
  require_sms(tiles.spare_sms);
  if (!tiles.tile.empty()) parse_own_tile(tiles.tile);
  const own::Tiles* running = &tiles;
  if (step_.in_kernel) {
    const std::vector<own::Step>& before = schedule_.steps(rank_);
    const auto last = std::find_if(before.rbegin(), before.rend(), [&](const own::Step& step) {
      return step.stream == step_.stream && is_launched(step);
    });
    running = last == before.rend() ? nullptr : std::get_if<own::Tiles>(&last->work);
    if (running == nullptr) fail("stream {} has no kernel to go on with: its last launch must be tiles", step_.stream);
    if ((tiles.spare_sms != 0 && tiles.spare_sms != running->spare_sms) ||
        (!tiles.tile.empty() && tiles.tile != running->tile))
      fail("a running kernel keeps its tile and its spare SMs; give them to its first tiles");
  }
  const int64_t depth = running->products.front().input.columns.size();
  for (const own::Product& product : tiles.products) {
    if (depth == 0 || product.input.columns.size() != depth)
      fail("all tiles of a kernel have one K above 0, but {} has not {}", text_of(product.input), depth);
  }
}

void StepForm::operator()(const own::Shipped& shipped) const {
  if (schedule_.routes() || schedule_.attends()) fail("it is a step of the fused ops, not of {}", schedule_.op());
  with_knobs_of(shipped, schedule_.shape_);
}

void StepForm::in_layer(std::initializer_list<Portion> portions, int sms) const {
  constexpr int most_parts = 256;
  if (!schedule_.routes()) fail("it is a step of moe, not of {}", schedule_.op());
  require_sms(sms);
  for (const auto [first, parts, count] : portions) {
    if (parts < 1 || parts > most_parts)
      fail("tokens and experts are cut into 1 to {} parts, not {}", most_parts, parts);
    if (first < 0 || count < 1 || count > parts - first)
      fail("of {} parts, there are not {} from part {} on", parts, count, first);
  }
}

void StepForm::computes() const {
  if (step_.stream != 0) fail("it runs on stream 0, not on stream {}", step_.stream);
}

void StepForm::operator()(const own::Experts& experts) const {
  in_layer({experts.tokens, experts.experts}, 0);
  computes();
}

void StepForm::operator()(const own::SharedExperts& /*unused*/) const {
  in_layer({}, 0);
  computes();
}

void StepForm::operator()(const own::Attend& attend) const {
  if (!schedule_.attends()) fail("it is a step of attention, not of {}", schedule_.op());
  computes();
  if (step_.in_kernel) fail("it is a launch of its own");
  if (attend.owners.empty()) fail("it names no rank's keys");
  for (const int owner : attend.owners) {
    schedule_.require_rank(owner);
    if (std::ranges::count(attend.owners, owner) > 1) fail("it names rank {} twice", owner);
  }
  for (const own::Step& step : schedule_.steps(rank_)) {
    const auto* earlier = std::get_if<own::Attend>(&step.work);
    if (earlier == nullptr) continue;
    if (const auto again = std::ranges::find_first_of(attend.owners, earlier->owners); again != attend.owners.end())
      fail("rank {} has attended to the keys of rank {} already", rank_, *again);
  }
}

void StepForm::multiplies(const std::vector<own::Product>& products) const {
  const Query& shape = schedule_.shape_;
  if (!shape.op->parts(shape).gemm) fail("{} has nothing to multiply", shape.op->name);
  constexpr size_t most_products = 512;
  if (products.empty() || products.size() > most_products) fail("it takes 1 to {} products", most_products);
  for (const own::Product& product : products) {
    for (const own::Product& other : products) {
      require_apart(product.out, other.input);
      require_apart(product.out, other.weight);
      if (&other != &product) require_apart(product.out, other.out);
    }
  }
  for (const auto& [input, weight, out] : products) {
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
  const Group senders = ranks_of(copy.from, copy.group);
  const Group receivers = ranks_of(copy.to, copy.group);
  if (copy.from != rank_ && copy.to != rank_)
    fail("rank {} cannot copy from rank {} to rank {}", rank_, copy.from, copy.to);
  if (copy.from == everyone || copy.to == everyone) own_group(copy.group);
  for (const int from : senders) {
    for (const int to : receivers) passes(copy.source, from, copy.target, to);
  }
  for (const own::Box& addend : copy.plus) {
    read(addend, rank_);
    require_same_shape(addend, copy.target);
    if (receivers.contains(rank_)) passes(addend, rank_, copy.target, rank_);
  }
  if (!copy.notify.empty()) require_plain_name("flag", copy.notify);
  require_sms(copy.sms);
  if (!copy.accumulate && copy.plus.empty() && copy.from != everyone) return;
  if (copy.sms == 0 && !step_.in_kernel) fail("a copy engine cannot add; give the copy some SMs, or do it in a kernel");
  require_summable(copy.target, read(copy.target, receivers.first));
}

void StepForm::operator()(const own::Signal& signal) const {
  ranks_of(signal.to, signal.group);
  require_plain_name("flag", signal.flag);
}

void StepForm::operator()(const own::Wait& wait) const {
  require_plain_name("flag", wait.flag);
  if (wait.count < 1) fail("a count of {} waits for nothing", wait.count);
}

void StepForm::operator()(const own::Follow& follow) const { require_stream(follow.other); }

void StepForm::operator()(const own::AllGather& gather) const {
  blocks(gather.targets, gather.group);
  passes(gather.source, rank_, gather.targets[place_in(gather.group, gather.algorithm, gather.sms)], rank_);
}

void StepForm::operator()(const own::ReduceScatter& scatter) const {
  require_summable(scatter.target, written(scatter.target, rank_));
  blocks(scatter.sources, scatter.group);
  passes(scatter.sources[place_in(scatter.group, scatter.algorithm, scatter.sms)], rank_, scatter.target, rank_);
}

void StepForm::operator()(const own::AllReduce& reduce) const {
  place_in(reduce.group, reduce.algorithm, reduce.sms);
  require_summable(reduce.target, written(reduce.target, rank_));
  passes(reduce.source, rank_, reduce.target, rank_);
}

}  // namespace fusesim
