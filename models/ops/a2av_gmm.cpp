#include <cmath>

#include "fusesim/models/experts/expert_flags.hpp"
#include "fusesim/models/experts/token_exchange.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused_kernel.hpp"

// All-to-all-v + permute + grouped GEMM, as torch_npu's npu_alltoallv_quant_gmm. The input's rows are sorted by their
// expert already. They arrive ordered by source and expert, and are multiplied ordered by expert and source.

namespace fusesim {
namespace {
namespace a2av_gmm {

class Operands {
 public:
  Operands(Builder& b, const Query& query)
      : b_(b),
        query_(query),
        batch_(Batch::of(*query.experts.routing, b.placement(), /*direct=*/true)),
        slots_(batch_.routing().slots_a_rank()),
        hidden_(query.sizes.at("hidden")),
        x_(b.input("gmm_x", sent(b.rank(), b.ranks(), 0), hidden_, query.dtype)),
        weights_(b.input("gmm_weight", slots_ * query.sizes.at("n"), hidden_, query.dtype)),
        arrived_(step("alltoallv_out")),
        permuted_(step("permute_out")),
        out_(b.output("gmm_y", arrived_.rows.end, query.sizes.at("n"), query.out_dtype)) {
    if (!batch_.routing().is_symmetric()) b.break_symmetry();
    if (b.wants_promises()) promise();
  }

  int slots() const { return slots_; }

  /// Sends the rows of some of each rank's experts, and waits for those that come.
  void exchange(Stream stream, Range some) const {
    const int me = b_.rank();
    const Carrier carrier{.sms = exchange_sms(query_)};
    Transfer transfer =
        exchange_transfer(b_, carrier, Mover::send_recv, b_.bytes_of(x_) * static_cast<double>(some.size()) / slots_);
    transfer.from = me;
    transfer.dtype = query_.dtype;
    transfer.notify = b_.shared_flag();
    for (transfer.to = 0; transfer.to < b_.ranks(); ++transfer.to) {
      transfer.source = x_.with_rows({sent(me, transfer.to, some.begin), sent(me, transfer.to, some.end)});
      transfer.target =
          arrived_.with_rows({received(me, transfer.to, some.begin), received(me, transfer.to, some.end)});
      transfer.to == 0 ? b_.launch(stream, "all-to-all-v", transfer) : b_.then(stream, "all-to-all-v", transfer);
    }
    b_.then(stream, "wait for rows", Wait{*transfer.notify, b_.ranks()});
  }

  void keep_rows() const { b_.fuse(Stream::main, "copy", Sum{{x_}, arrived_}); }

  void multiply(Range some) const {
    const int me = b_.rank();
    Gemm gemm{.grouped = true};
    Gather permute{arrived_, permuted_.with_rows({rows_of(some.begin).begin, rows_of(some.end - 1).end})};
    for (int64_t slot = some.begin; slot < some.end; ++slot) {
      gemm.products.push_back(product(slot));
      if (!b_.wants_promises()) continue;
      for_each_source(slot, [&](int source, Range rows) {
        const int64_t first = received(source, me, slot);
        for (int64_t row = first; row < first + rows.size(); ++row) permute.rows.push_back(static_cast<int32_t>(row));
      });
    }
    b_.launch(Stream::main, "permute", std::move(permute));
    b_.launch(Stream::main, "grouped gemm", std::move(gemm));
  }

  void multiply_shared() const {
    const auto& shape = query_.experts.shared_weight;
    if (!shape) return;
    const GemmShape whole{query_.sizes.at("tokens"), shape->columns, shape->rows};
    const Product product{
        b_.input("mm_x", whole.m, whole.k, query_.dtype), b_.input("mm_weight", whole.n, whole.k, query_.dtype),
        b_.output("mm_y", whole.m, whole.n, query_.out_dtype), scale_in(query_.experts.shared_scales)};
    b_.launch(Stream::main, "shared expert", Gemm{{product}, whole});
    b_.promise(product.out, {{b_.rank(), product.input, b_.rank(), product.weight, product.scale}});
  }

 private:
  Region step(std::string_view name) const {
    const int64_t rows = batch_.rows_on(b_.rank());
    return query_.experts.keeps_steps ? b_.output(name, rows, hidden_, query_.dtype)
                                      : b_.scratch(name, rows, hidden_, query_.dtype);
  }

  float scale_in(const std::vector<float>& scales) const { return scales.empty() ? 1 : scales[b_.rank()]; }
  Range rows_of(int64_t slot) const { return batch_.rows_of({b_.rank(), static_cast<int>(slot)}); }

  int64_t rows_before(int from, int to, int64_t slot) const {
    int64_t rows = 0;
    for (int index = 0; index < slot; ++index) rows += batch_.tally().rows_to(from, {to, index});
    return rows;
  }

  /// Where the rows from one rank to a slot of another begin in the sender's input; past the last rank, their number.
  int64_t sent(int from, int to, int64_t slot) const {
    if (to == b_.ranks()) return batch_.hops().empty() ? batch_.rows_on(0) : batch_.hops().front().sent(from);
    return (batch_.hops().empty() ? 0 : batch_.hops().front().at_sender(from, to).begin) + rows_before(from, to, slot);
  }

  /// The same among those that have arrived.
  int64_t received(int from, int to, int64_t slot) const {
    return (batch_.hops().empty() ? 0 : batch_.hops().front().at_receiver(from, to).begin) +
           rows_before(from, to, slot);
  }

  /// An expert's rows are those that it receives, whatever its rank sends.
  Product product(int64_t slot) const {
    return {permuted_.with_rows(rows_of(slot)), weights_.with_rows(weights_.rows.part(slot, slots_)),
            out_.with_rows(rows_of(slot)), scale_in(query_.experts.scales)};
  }

  void for_each_source(int64_t slot, const std::function<void(int source, Range permuted_rows)>& visit) const {
    Range rows{rows_of(slot).begin, rows_of(slot).begin};
    for (int source = 0; source < b_.ranks(); ++source) {
      rows = {rows.end, rows.end + batch_.tally().rows_to(source, {b_.rank(), static_cast<int>(slot)})};
      if (!rows.empty()) visit(source, rows);
    }
  }

  void promise() const {
    const int me = b_.rank();
    for (int slot = 0; slot < slots_; ++slot) {
      for_each_source(slot, [&](int source, Range rows) {
        const Contribution origin{source, x_.with_rows(Range{0, rows.size()}.shifted(sent(source, me, slot)))};
        b_.promise(arrived_.with_rows(Range{0, rows.size()}.shifted(received(source, me, slot))), {origin});
        b_.promise(permuted_.with_rows(rows), {origin});
      });
      const Product own = product(slot);
      b_.promise(own.out, {{me, own.input, me, own.weight, own.scale}});
    }
  }

  Builder& b_;
  const Query& query_;
  const Batch& batch_;
  int slots_;
  int64_t hidden_;
  Region x_;
  Region weights_;
  Region arrived_;
  Region permuted_;
  Region out_;
};

void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  b.ranks() == 1 ? x.keep_rows() : x.exchange(Stream::main, {0, x.slots()});
  x.multiply({0, x.slots()});
  x.multiply_shared();
}

void beside_shared_expert(Builder& b, const Operands& x, int chunks) {
  const Range slots{0, x.slots()};
  const Flag arrived = b.local_flag();
  for (int chunk = 0; chunk < chunks; ++chunk) {
    x.exchange(Stream::side, slots.part(chunk, chunks));
    b.then(Stream::side, "event", Signal{b.rank(), arrived});
  }
  x.multiply_shared();
  for (int chunk = 0; chunk < chunks; ++chunk) {
    b.then(Stream::main, "wait for event", Wait{arrived, chunk + 1});
    x.multiply(slots.part(chunk, chunks));
  }
}

void overlapped(Builder& b, const Query& query) { beside_shared_expert(b, Operands(b, query), 1); }

void chunked(Builder& b, const Query& query) {
  const Operands x(b, query);
  beside_shared_expert(b, x, chunk_count(b, query, 4, x.slots()));
}

/// Few devices have HiFloat8, and it has the width of their other 8-bit dtypes.
void lend_hif8(Query& query) {
  const Device& device = query.system->device;
  const DType other = device.peak(DType::fp8) > 0 ? DType::fp8 : DType::int8;
  if (query.dtype != DType::hif8 || device.peak(DType::hif8) > 0 || device.peak(other) == 0) return;
  auto system = std::make_shared<System>(*query.plain_system);
  system->device.rate.at(static_cast<size_t>(DType::hif8)) = device.rate.at(static_cast<size_t>(other));
  query.warnings.push_back(
      fmt::format("{} has no HiFloat8, so it is timed at the rate of {}", system->name, name_of(other)));
  query.plain_system = std::move(system);
  query = with_settings(query, query.settings);
}

void read_flags(const Flags& flags, Query& query) {
  ExpertOptions& options = query.experts;
  require_dimension(query, {"experts", "n"});
  if (!is_wide_float(query.out_dtype)) fail("--out-dtype: a2av-gmm writes fp16, bf16 or fp32");
  options.dispatch = Dispatch::all_to_all;
  options.keeps_steps = parse_yes_or_no(flags, "permute-out").value_or(false);
  options.shared_weight =
      parse_flag(flags, "shared-weight", [](const std::string& text) { return parse_sides(text, 1 << 20); });
  if (const auto scale =
          parse_flag(flags, "product-scale", [](const std::string& text) { return parse_number(text); })) {
    options.scales = options.shared_scales = std::vector(query.placement.ranks, static_cast<float>(*scale));
    if (!std::isnormal(options.scales.front())) fail("--product-scale: it must be a float other than 0");
  }
  lend_hif8(query);
}

}  // namespace a2av_gmm
}  // namespace

Op a2av_gmm_op() {
  using namespace a2av_gmm;
  return with_routing(
      {.name = "a2av-gmm",
       .summary = "all-to-all-v + permute + a quantised grouped GEMM, with a shared expert's matmul",
       .example = "--tokens 4096 --hidden 7168 --n 4096 --experts 32 --top-k 8 --dtype fp8 --shared-weight 7168x4096",
       .sizes = {"tokens", "hidden", "n", "experts", "top-k"},
       .flags = {"out-dtype", "shared-weight", "product-scale", "permute-out"},
       .build_for_one_rank = serial,
       .schedules = {{"serial", serial, "one step after another", "separate calls of PyTorch", {"sms"}},
                     {"overlapped", overlapped, "the shared expert runs beside the exchange", "torch_npu", {"sms"}},
                     {"chunked",
                      chunked,
                      "also, some experts multiply while the next ones' rows arrive",
                      "Comet",
                      {"chunks", "sms"}}},
       .multiplies = true,
       .read_flags = read_flags,
       .describe = [](const Query& query) {
         const auto& shared = query.experts.shared_weight;
         return Facts{{"weights",
                       fmt::format("K {} x N {}{}", query.sizes.at("hidden"), query.sizes.at("n"),
                                   shared ? fmt::format("; shared, K {} x N {}", shared->rows, shared->columns) : "")}};
       }});
}

}  // namespace fusesim
