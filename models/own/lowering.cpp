#include "fusesim/models/own/lowering.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/fused/levels.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

/// A tree all-reduce and an exchange of tokens use streams above their own. Sharing those would order steps that the
/// user left unordered.
std::array<Stream, own::most_streams> streams_for(const std::vector<own::Step>& steps) {
  std::array<int, own::most_streams> widths{};
  for (const own::Step& step : steps) {
    const bool relays =
        std::holds_alternative<own::Dispatch>(step.work) || std::holds_alternative<own::Combine>(step.work);
    const int width = std::holds_alternative<own::AllReduce>(step.work) ? most_streams_an_op : relays ? 2 : 1;
    widths.at(step.stream) = std::max(widths.at(step.stream), width);
  }
  std::array<Stream, own::most_streams> streams{};
  for (size_t number = 1; number < streams.size(); ++number)
    streams.at(number) = Stream{static_cast<int>(streams.at(number - 1)) + std::max(widths.at(number - 1), 1)};
  return streams;
}

std::string usual_label(const own::Step& step) {
  if (const auto* wait = std::get_if<own::Wait>(&step.work)) return "wait for " + wait->flag;
  if (const auto* signal = std::get_if<own::Signal>(&step.work)) return "signal " + signal->flag;
  return step_names()[step.work.index()];
}

}  // namespace

std::vector<Region*> regions_in(Promise& promise) {
  std::vector<Region*> regions{&promise.region};
  for (Contribution& part : promise.contributions) {
    regions.push_back(&part.input);
    if (part.weight) regions.push_back(&*part.weight);
  }
  return regions;
}

void OwnLowering::write() {
  const std::vector<own::Step>& steps = schedule_.steps(b_.rank());
  if (!steps.empty() && std::holds_alternative<own::Shipped>(steps.front().work))
    return std::visit(*this, steps.front().work);
  if (!symmetry_.holds_on(b_.placement())) b_.break_symmetry();
  streams_ = streams_for(steps);
  if (schedule_.attends()) return write_attention();
  declare_buffers();
  if (schedule_.routes()) experts_.emplace(b_, query_, schedule_.name(), steps);
  write_steps();
  if (experts_) experts_->finish();
}

void OwnLowering::write_attention() {
  if (AttentionBlocks* given = query_.options.get<GivenBlocks>().blocks) return write_on(*given);
  // The shipped schedule with the same chunks declares the op's tensors, and takes these steps in place of its own.
  Query query = query_;
  query.options.get<KeySteps>().write = [this](Builder& /*unused*/, const ContextAttention& /*unused*/,
                                               AttentionBlocks& blocks) { write_on(blocks); };
  find_schedule(*query.op, "zigzag").build(b_, query);
}

void OwnLowering::write_on(AttentionBlocks& blocks) {
  blocks_ = &blocks;
  buffers_ = {{own_keys_name, blocks.own_keys().buffer}, {landed_keys_name, blocks.keys_of(0).buffer}};
  for (const Buffer& buffer : schedule_.scratch()) buffers_[buffer.name] = b_.declare(buffer).buffer;
  // The keys are ready once the main stream has come this far.
  std::set<int> begun{0};
  for (const own::Step& step : schedule_.steps(b_.rank())) {
    if (begun.insert(step.stream).second) b_.order(Stream::main, streams_.at(step.stream));
  }
  write_steps();
}

void OwnLowering::declare_buffers() {
  std::vector<int> numbers;
  for (const Buffer& buffer : schedule_.buffers(b_.rank()))
    numbers.push_back(buffers_[buffer.name] = b_.declare(buffer).buffer);
  if (!b_.wants_promises()) return;
  for (Promise promise : schedule_.operands_[b_.rank()].promises) {
    for (Region* region : regions_in(promise)) region->buffer = numbers[region->buffer];
    b_.promise(std::move(promise));
  }
}

void OwnLowering::write_steps() {
  const std::vector<own::Step>& steps = schedule_.steps(b_.rank());
  flags_.resize(symmetry_.flags());
  for (Flag& each : flags_) each = b_.shared_flag();
  if (const auto gemm = query_.op->parts(query_).gemm)
    tiles_ = time_tiles(steps, b_.system(), *gemm, {query_.dtype, query_.out_dtype});
  std::array<bool, own::most_streams> runs_kernel{};
  for (place_ = 0; place_ < steps.size(); ++place_) {
    const own::Step& step = steps[place_];
    stream_ = streams_.at(step.stream);
    in_kernel_ = step.in_kernel;
    label_ = step.label.empty() ? usual_label(step) : printable(step.label);
    if (tiles_.empty() && !experts_) begin_kernel_if_none_runs(step, runs_kernel.at(step.stream));
    std::visit(*this, step.work);
  }
  if (!tiles_.empty()) b_.then(Stream::main, "Python wrapper", Opaque{b_.system().host_fused_call, Opaque::Role::host});
}

// With no persistent kernel on the rank, a step in a kernel goes on with its stream's last one. The library's kernels,
// and copy engines, cannot be joined.
void OwnLowering::begin_kernel_if_none_runs(const own::Step& step, bool& runs_kernel) {
  const own::Work& work = step.work;
  if (!is_launched({work})) return;
  if (step.in_kernel && !runs_kernel)
    b_.launch(stream_, "start a kernel", Opaque{b_.system().device.kernel_latency, Opaque::Role::communication});
  const auto* copy = std::get_if<own::Copy>(&work);
  runs_kernel = step.in_kernel || (copy != nullptr && copy->sms > 0) || std::holds_alternative<own::Sum>(work) ||
                std::holds_alternative<own::Norm>(work) || std::holds_alternative<own::Quantise>(work);
}

// Without a persistent kernel, whose warps could do it, moving data in a node takes SMs.
int OwnLowering::sms_in_kernel(int given) const {
  if (given > 0 || !in_kernel_ || !tiles_.empty()) return given;
  return std::min(b_.system().overlap.comm_sms, b_.system().device.moving_cores() / 2);
}

void OwnLowering::operator()(const own::Gemm& gemm) {
  append(Gemm{on_regions(gemm.products), query_.op->parts(query_).gemm.value()});
}

void OwnLowering::operator()(const own::Tiles& tiles) {
  const TimedTiles& timed = tiles_.at(place_);
  in_kernel_ = !timed.launches;
  // A proof and a run take the products as they were written.
  append(Gemm{on_regions(b_.wants_promises() ? tiles.products : timed.products), timed.whole, timed.waves});
}

void OwnLowering::operator()(const own::ResetFlags& /*unused*/) {
  append(Opaque{b_.system().device.kernel_latency, Opaque::Role::barrier});
}

void OwnLowering::operator()(const own::Shipped& shipped) {
  const Query query = with_knobs_of(shipped, query_);
  query.schedule->build(b_, query);
}

void OwnLowering::operator()(const own::Norm& norm) {
  const Contribution* promised = schedule_.promised(norm_function);
  append(ResidualNorm{on_regions(norm), promised != nullptr ? promised->epsilon : usual_epsilon});
}

Mover OwnLowering::mover_of(const own::Copy& copy) const {
  if (copy.sms == 0 && !in_kernel_) return Mover::copy_engine;
  if (copy.from != everyone && copy.to != everyone) return Mover::tma;
  // Two ranks send each other less without the switch.
  const Group group = ranks_in(everyone, copy.group, b_.ranks());
  return group.size > 2 && has_multimem(b_.system(), placement_of(group, b_.placement())) ? Mover::multimem
                                                                                          : Mover::tma;
}

void OwnLowering::operator()(const own::Copy& copy) {
  const Device& device = b_.system().device;
  if (device.tiles && device.sms_held_by(copy.sms) >= device.sms)
    fail("{} takes {} SMs, which leaves none of the {} of {} to compute", label_, copy.sms, device.sms,
         b_.system().name);
  // The CPU has cores in place of SMs, and keeps one for computation.
  const bool is_by_nic = copy.from != everyone && copy.to != everyone &&
                         b_.placement().node_of(copy.from) != b_.placement().node_of(copy.to);
  const int sms =
      std::min(is_by_nic ? copy.sms : sms_in_kernel(copy.sms), std::max(device.sms - 1, device.vector_cores));
  append(Transfer{.from = copy.from,
                  .to = copy.to,
                  .source = region(copy.source),
                  .target = region(copy.target),
                  .plus = on_regions(copy.plus),
                  .accumulate = copy.accumulate,
                  .notify = copy.notify.empty() ? std::nullopt : std::optional(flag(copy.notify, copy.to)),
                  .dtype = wire(copy.source),
                  .group = copy.group,
                  .mover = mover_of(copy),
                  .sms = sms,
                  // A kernel's stores do not wait to land.
                  .pipelined = in_kernel_ && copy.from == b_.rank()});
}

void OwnLowering::operator()(const own::Signal& signal) {
  b_.then(stream_, label_, Signal{signal.to, flag(signal.flag, signal.to), signal.group});
}
void OwnLowering::operator()(const own::Wait& wait) {
  b_.then(stream_, label_, Wait{flag(wait.flag, b_.rank()), wait.count});
}
void OwnLowering::operator()(const own::Follow& follow) { b_.order(streams_.at(follow.other), stream_); }
void OwnLowering::operator()(const own::Barrier& barrier) {
  among(barrier.group, [&] { b_.barrier(stream_); });
}

void OwnLowering::among(Group group, const std::function<void()>& build) {
  b_.in_group(ranks_in(everyone, group, b_.ranks()), build);
}

void OwnLowering::collective(const auto& step, const own::Box& data, const std::function<void(const Channel&)>& call) {
  Channel channel{stream_, query_.algorithm, wire(data), step.sms > 0 ? step.sms : query_.sms, in_kernel_};
  if (!step.algorithm.empty())
    channel.algorithm = static_cast<Algorithm>(index_of_name("algorithm", step.algorithm, algorithm_names()));
  b_.with_own_scratch(fmt::format("collective {}", collectives_++), [&] {
    among(step.group, [&] {
      // A kernel cannot call the library, and its own warps do the work unless it gives SMs.
      if (in_kernel_) channel.sms = sms_in_kernel(step.sms);
      call(in_kernel_ ? kernel_channel(b_, channel) : channel);
    });
  });
}

void OwnLowering::operator()(const own::AllGather& gather) {
  collective(gather, gather.source, [&](const Channel& channel) {
    all_gather(b_, channel, region(gather.source), [&](int owner) { return region(gather.targets[owner]); });
  });
}

void OwnLowering::operator()(const own::ReduceScatter& scatter) {
  collective(scatter, scatter.sources.front(), [&](const Channel& channel) {
    reduce_scatter(
        b_, channel, [&](int owner) { return region(scatter.sources[owner]); }, region(scatter.target));
  });
}

void OwnLowering::operator()(const own::AllReduce& reduce) {
  collective(reduce, reduce.source,
             [&](const Channel& channel) { all_reduce(b_, channel, region(reduce.source), region(reduce.target)); });
}

}  // namespace fusesim
