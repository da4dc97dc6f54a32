#include "fusesim/models/own/lowering.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

/// A tree all-reduce uses the streams above its own. Sharing them would order steps that the user left unordered.
std::array<Stream, own::most_streams> streams_for(const std::vector<own::Step>& steps) {
  std::array<bool, own::most_streams> all_reduces{};
  for (const own::Step& step : steps) all_reduces.at(step.stream) |= std::holds_alternative<own::AllReduce>(step.work);
  std::array<Stream, own::most_streams> streams{};
  for (size_t number = 1; number < streams.size(); ++number)
    streams.at(number) =
        Stream{static_cast<int>(streams.at(number - 1)) + (all_reduces.at(number - 1) ? most_streams_an_op : 1)};
  return streams;
}

std::string usual_label(const own::Step& step) {
  if (const auto* wait = std::get_if<own::Wait>(&step.work)) return "wait for " + wait->flag;
  if (const auto* signal = std::get_if<own::Signal>(&step.work)) return "signal " + signal->flag;
  return step_names()[step.work.index()];
}

}  // namespace

void OwnLowering::write() {
  b_.break_symmetry();
  for (const Buffer& buffer : schedule_.buffers(b_.rank())) buffers_[buffer.name] = b_.declare(buffer).buffer;
  for (const Promise& promise : schedule_.operands_[b_.rank()].promises) b_.promise(promise);
  flags_.resize(schedule_.flag_numbers_.size());
  for (Flag& each : flags_) each = b_.shared_flag();
  streams_ = streams_for(schedule_.steps(b_.rank()));
  for (const own::Step& step : schedule_.steps(b_.rank())) {
    stream_ = streams_.at(step.stream);
    label_ = printable(step.label);
    if (label_.empty()) label_ = usual_label(step);
    std::visit(*this, step.work);
  }
}

void OwnLowering::operator()(const own::Gemm& gemm) {
  Gemm kernel{.whole = *query_.op->parts(query_).gemm};
  for (const own::Product& product : gemm.products) kernel.products.push_back(on_regions(product));
  b_.launch(stream_, label_, std::move(kernel));
}

std::vector<Region> OwnLowering::on_regions(const std::vector<own::Box>& boxes) const {
  std::vector<Region> regions(boxes.size());
  std::ranges::transform(boxes, regions.begin(), [&](const own::Box& box) { return region(box); });
  return regions;
}

void OwnLowering::operator()(const own::Norm& norm) {
  const Contribution* promised = schedule_.promised(norm_function);
  b_.launch(stream_, label_, ResidualNorm{on_regions(norm), promised != nullptr ? promised->epsilon : usual_epsilon});
}

void OwnLowering::operator()(const own::Copy& copy) {
  const Device& device = b_.system().device;
  if (device.tiles && device.sms_held_by(copy.sms) >= device.sms)
    fail("{} takes {} SMs, which leaves none of the {} of {} to compute", label_, copy.sms, device.sms,
         b_.system().name);
  // The CPU has cores in place of SMs, and keeps one for computation.
  const int sms = std::min(copy.sms, std::max(device.sms - 1, device.vector_cores));
  b_.launch(stream_, label_,
            Transfer{.from = copy.from,
                     .to = copy.to,
                     .source = region(copy.source),
                     .target = region(copy.target),
                     .accumulate = copy.accumulate,
                     .notify = copy.notify.empty() ? std::nullopt : std::optional(flag(copy.notify)),
                     .dtype = wire(copy.source),
                     .mover = copy.sms == 0 ? Mover::copy_engine : Mover::tma,
                     .sms = sms});
}

void OwnLowering::operator()(const own::Signal& signal) {
  b_.then(stream_, label_, Signal{signal.to, flag(signal.flag)});
}
void OwnLowering::operator()(const own::Wait& wait) { b_.then(stream_, label_, Wait{flag(wait.flag), wait.count}); }
void OwnLowering::operator()(const own::Follow& follow) { b_.order(streams_.at(follow.other), stream_); }
void OwnLowering::operator()(const own::Barrier& /*unused*/) { b_.barrier(stream_); }

void OwnLowering::collective(const own::Box& data, const std::function<void(const Channel&)>& call) {
  b_.with_own_scratch(fmt::format("collective {}", collectives_++), [&] {
    call({stream_, query_.algorithm, wire(data), query_.sms});
  });
}

void OwnLowering::operator()(const own::AllGather& gather) {
  collective(gather.source, [&](const Channel& channel) {
    all_gather(b_, channel, region(gather.source), [&](int owner) { return region(gather.targets[owner]); });
  });
}

void OwnLowering::operator()(const own::ReduceScatter& scatter) {
  collective(scatter.sources.front(), [&](const Channel& channel) {
    reduce_scatter(
        b_, channel, [&](int owner) { return region(scatter.sources[owner]); }, region(scatter.target));
  });
}

void OwnLowering::operator()(const own::AllReduce& reduce) {
  collective(reduce.source,
             [&](const Channel& channel) { all_reduce(b_, channel, region(reduce.source), region(reduce.target)); });
}

}  // namespace fusesim
