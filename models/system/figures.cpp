#include "fusesim/models/system/figures.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/hardware/engine_host.hpp"
#include "fusesim/models/kernel_kinds/all_kinds.hpp"

namespace fusesim {
namespace {

FigureRange wire() { return {Quantity::bandwidth, 1e3, 1e21}; }
FigureRange open_bandwidth() { return {Quantity::bandwidth, 1e3, unlimited}; }
FigureRange watts(double least, double most) { return {Quantity::power, least, most}; }
FigureRange choice(std::vector<std::string> choices) { return {Quantity::number, 0, unlimited, std::move(choices)}; }
FigureRange yes_or_no() { return choice({"no", "yes"}); }

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's path.
#define FIELD(path) [=](auto& system) { return &system.path; }

void add_device(FigureTable& table) {
  table.add("device.flops", {Quantity::flops, 1e3, 1e24}, FIELD(device.flops),
            "dense bf16 peak; the other dtypes follow it");
  for (const DType dtype : all_dtypes) {
    table.add("device.rate." + name_of(dtype), number_in(0, 1e3), FIELD(device.rate.at(static_cast<size_t>(dtype))),
              "peak over device.flops; 0 if the device lacks the dtype");
  }
  table.add("device.memory_bandwidth", open_bandwidth(), FIELD(device.memory_bandwidth), "peak of device memory");
  table.add("device.memory_efficiency", any_share(), FIELD(device.memory_efficiency),
            "share of it that streaming kernels reach");
  table.add("device.memory_size", {Quantity::size, 1}, FIELD(device.memory_size), "capacity");
  table.add("device.cache_size", {Quantity::size, 0}, FIELD(device.cache_size),
            "weights up to this size stay in the last-level cache");
  table.add("device.kept_bytes", {Quantity::size, 0}, FIELD(device.kept_bytes),
            "a GEMM's operands up to about this size are still in the cache when it runs again");
  table.add("device.sms", number_in(1, 1e5), FIELD(device.sms), "SMs or cores that share the peak");
  table.add("device.vector_cores", number_in(0, 1e5), FIELD(device.vector_cores),
            "cores beside those, which move data in their place; else 0");
  table.add("device.sm_bandwidth", open_bandwidth(), FIELD(device.sm_bandwidth),
            "what one SM or vector core sends to a peer");
  table.add("device.row_bandwidth", {Quantity::bandwidth, 0, 1e21}, FIELD(device.row_bandwidth),
            "what one of them reads of its own memory, as for a norm's row; 0 if that is as much");
  table.add("device.copy_engines", number_in(1, 1e3), FIELD(device.copy_engines), "peer copies that run at once");
  table.add("device.kernel_latency", any_time(), FIELD(device.kernel_latency), "start of a queued kernel");
  table.add("device.power", watts(1, unlimited), FIELD(device.power), "the limit, which kernels and transfers share");
  table.add("device.peak_power", watts(0, 1e6), FIELD(device.peak_power),
            "what a GEMM would draw at the full clock; 0 if power is not modelled");
  table.add("device.idle_power", watts(0, 1e6), FIELD(device.idle_power), "the part of it that no clock lowers");
  table.add("device.power_burst", number_in(1, 10), FIELD(device.power_burst),
            "what a short kernel may draw, over the limit");
  table.add("device.power_window", any_time(), FIELD(device.power_window),
            "time at the peak FLOP/s over which that allowance fades");
  table.add("device.sustained_slowdown", number_in(0.5, 10), FIELD(device.sustained_slowdown),
            "a kernel's time on a hot device in a long training run, over its time in a benchmark");
  table.add("device.speed_spread", number_in(0, 0.2), FIELD(device.speed_spread),
            "standard deviation of the devices' speeds; a training step waits for the slowest");
  table.add("device.tiles", yes_or_no(), FIELD(device.tiles), "GEMMs pay for tiles and waves");
  table.add("device.ascend", yes_or_no(), FIELD(device.ascend), "it has Ascend's tiles, dispatch and schedules");
  table.add("device.gfx942", yes_or_no(), FIELD(device.gfx942),
            "it has AMD's tiles and MORI; AITER has its write mode, and quantises to e4m3fnuz");
  table.add("device.gfx950", yes_or_no(), FIELD(device.gfx950), "it has AMD's tiles and MORI");
  table.add("host.launch", any_time(), FIELD(host_launch), "host time for one launch, with --launch eager");
  table.add("host.operator", any_time(), FIELD(host_operator),
            "host time for one of an eager training step's operators, besides its launches");
  table.add("host.fused_call", any_time(), FIELD(host_fused_call),
            "host time for a fused kernel's Python wrapper, with --launch eager");
  table.add("host.handover", any_time(), FIELD(host_handover),
            "to hand a library's collective to a second stream and back, with --launch eager");
  table.add("host.ranks", number_in(0, most_ranks), FIELD(host_ranks),
            "ranks in a node, if fewer than link.ranks; else 0");
}

void add_interconnect(FigureTable& table) {
  table.add("link.bandwidth", wire(), FIELD(link.bandwidth), "inside a node, per rank and direction");
  table.add("link.efficiency", any_share(), FIELD(link.efficiency), "share of it that payload can fill");
  table.add("link.latency", any_time(), FIELD(link.latency), "per message, end to end");
  table.add("link.topology", choice({"switch", "mesh", "pcie"}), FIELD(link.topology),
            "a mesh splits the bandwidth among a rank's peers; on PCIe more than two ranks share the CPUs");
  table.add("link.socket_ranks", number_in(1, most_ranks), FIELD(link.socket_ranks), "on PCIe, the cards of one CPU");
  table.add("link.socket_bandwidth", open_bandwidth(), FIELD(link.socket_bandwidth),
            "on PCIe, what one CPU forwards for all of its cards");
  table.add("link.between_sockets", open_bandwidth(), FIELD(link.between_sockets),
            "the same where the ranks span several CPUs");
  table.add("link.package_bandwidth", {Quantity::bandwidth, 0, 1e21}, FIELD(link.package_bandwidth),
            "on a switch, a further link between the two ranks of a package; else 0");
  table.add("link.package_latency", any_time(), FIELD(link.package_latency), "per message on that link");
  table.add("link.spine_latency", any_time(), FIELD(link.spine_latency),
            "what a second level of switches adds, where the ranks span the nodes of a domain");
  table.add("link.ranks", number_in(1, most_ranks), FIELD(link.ranks), "ranks in a full scale-up domain");
  table.add("link.lanes", number_in(0, 1000), FIELD(link.lanes),
            "NVLinks that make up the bandwidth, to read nvidia-smi topo");
  table.add("link.multimem", yes_or_no(), FIELD(link.multimem), "the switch multicasts and reduces");
  table.add("network.bandwidth", wire(), FIELD(network.bandwidth), "between nodes, per rank and direction");
  table.add("network.efficiency", any_share(), FIELD(network.efficiency), "share of it that payload can fill");
  table.add("network.latency", any_time(), FIELD(network.latency), "per message, end to end");
  table.add("network.topology", choice({"rail", "fat-tree"}), FIELD(network.topology),
            "a leaf switch has one NIC of many nodes, or all NICs of a few");
  table.add("network.oversubscription", number_in(1, 1e4), FIELD(network.oversubscription),
            "a leaf's bandwidth to its NICs over that to the spine");
  table.add("network.leaf_ports", number_in(1, most_ranks), FIELD(network.leaf_ports), "NICs on one leaf switch");
}

void add_transfers(FigureTable& table) {
  for (size_t at = 0; at < mover_names.size(); ++at) {
    const std::string prefix = fmt::format("transfer.{}.", mover_names.at(at));
    table.add(prefix + "startup", any_time(), FIELD(movers.at(at).startup), "once a call");
    table.add(prefix + "step", any_time(), FIELD(movers.at(at).step), "each message, on top of the wire's latency");
    table.add(prefix + "efficiency", any_share(), FIELD(movers.at(at).efficiency),
              "share of link.bandwidth, up to link.efficiency");
    table.add(prefix + "network_step", any_time(), FIELD(movers.at(at).network_step),
              "each message to another node, on top of that");
    table.add(prefix + "network_efficiency", any_share(), FIELD(movers.at(at).network_efficiency),
              "share of what the network can carry");
    if (!moves_tokens(static_cast<Mover>(at))) continue;
    table.add(prefix + "row_time", any_time(), FIELD(movers.at(at).row_time),
              "what one of its SMs takes for a row, besides its bytes");
    table.add(prefix + "sm_efficiency", number_in(1e-3, 10), FIELD(movers.at(at).sm_efficiency),
              "what one of its SMs sends, over device.sm_bandwidth");
  }
  table.add("library.kind", choice({"nccl", "rccl", "hccl"}), FIELD(library.kind), "whose algorithms it chooses among");
  table.add("library.dispatch_sms", number_in(1, 1e5), FIELD(library.dispatch_sms),
            "SMs that a normal dispatch or combine holds");
  table.add("library.sms", number_in(0, 1e5), FIELD(library.sms), "SMs that a collective holds, at least");
  table.add("library.nvls", yes_or_no(), FIELD(library.nvls), "all-reduce may reduce in the switch");
  table.add("library.across_nodes", choice({"ring", "tree", "hierarchical"}), FIELD(library.across_nodes),
            "what it may take across nodes, besides a ring");
  table.add("library.ring_efficiency", any_share(), FIELD(library.ring_efficiency),
            "share of its link rate that a ring keeps when it also drives the NICs");
  table.add("library.tree_efficiency", any_share(), FIELD(library.tree_efficiency),
            "share of its narrowest edge that a tree fills");
  table.add("library.chunk_time", any_time(), FIELD(library.chunk_time),
            "the longest that a tree's hop holds a chunk back");
  table.add("library.local_experts", choice({"tuned", "engine"}), FIELD(library.local_experts),
            "the kernels of an MoE layer on one rank");
  table.add("library.local_efficiency", any_share(), FIELD(library.local_efficiency),
            "share of the memory bandwidth at which it moves a rank's own block");
}

void add_overlap(FigureTable& table) {
  table.add("overlap.barrier", any_time(), FIELD(overlap.barrier), "a barrier kernel, on top of the wire's latency");
  table.add("overlap.signal", any_time(), FIELD(overlap.signal), "a flag from one stream or SM to another");
  table.add("overlap.skew", any_time(), FIELD(overlap.skew),
            "what a fused op or its serial form waits for its last rank");
  table.add("overlap.comm_sms", number_in(0, 1e5), FIELD(overlap.comm_sms),
            "SMs that a fused kernel gives to transfers");
  table.add("overlap.fixed_tile_slowdown", number_in(0.5, 10), FIELD(overlap.fixed_tile_slowdown),
            "a fused kernel's time for a tile over the library's");
  table.add("overlap.reread_efficiency", any_share(), FIELD(overlap.reread_efficiency),
            "share of the memory bandwidth at which chunks of a GEMM read the weights again");
  table.add("overlap.cache_share", any_share(), FIELD(overlap.cache_share),
            "share of the cache in which weights last from one band of rows to the next");
  table.add("overlap.sm_scaling", number_in(0.1, 1), FIELD(overlap.sm_scaling),
            "a GEMM on a share s of the SMs runs at s to this power");
  table.add("overlap.kernel_interference", number_in(0, 1e4), FIELD(overlap.kernel_interference),
            "a kernel's slowdown per share of the memory bandwidth that a transfer takes");
  table.add("overlap.transfer_interference", number_in(0, 100), FIELD(overlap.transfer_interference),
            "slowdown of a transfer on SMs beside a kernel");
  table.add("overlap.transfer_power", number_in(0, 100), FIELD(overlap.transfer_power),
            "share of device.peak_power that a transfer costs, per share of the memory bandwidth");
  table.add("model.exact", yes_or_no(), FIELD(exact), "a textbook system: predictions have no interval");
}

void add_engines(FigureTable& table) {
  for (size_t at = 0; at < serving_engine_names.size(); ++at) {
    const std::string prefix = fmt::format("engine.{}.", serving_engine_names.at(at));
    const auto field = [=](auto EngineHost::*member) {
      return [=](auto& system) { return &(engine_host(system, static_cast<ServingEngine>(at)).*member); };
    };
    table.add(prefix + "step", any_time(), field(&EngineHost::step), "host time for a step that no kernel hides");
    table.add(prefix + "operator", any_time(), field(&EngineHost::per_operator),
              "host time for an operator of a step that is no graph");
  }
  table.add(
      "engine.request", any_time(), [](auto& system) { return &engine_figures(system).request; },
      "from a client's sending to the scheduler, and from the first token back");
  table.add(
      "engine.admission", any_time(), [](auto& system) { return &engine_figures(system).admission; },
      "for a request to pass the client and the front end, when all begin at once and pass in turn");
  table.add(
      "engine.startup_share", number_in(0, 2), [](auto& system) { return &engine_figures(system).startup_share; },
      "share of a kernel's start-up that is left in an engine, which fuses kernels and launches them early");
}

#undef FIELD

const std::vector<std::string>& basis_names() {
  static const std::vector<std::string> names{"datasheet", "derived", "measured"};
  return names;
}

/// `overlap.transfer_power` is a ratio to the device's figures as they were. A byte's energy does not change with the
/// memory's peak, and goes with the square of the voltage, which follows the clock.
void keep_transfer_energy(const Device& before, System& system) {
  const Device& after = system.device;
  const double factor = after.memory_bandwidth / before.memory_bandwidth *
                        std::pow(power_budget(after).clock() / power_budget(before).clock(), 2);
  if (std::isfinite(factor) && factor > 0) system.overlap.transfer_power *= factor;
}

}  // namespace

const std::vector<Figure>& all_figures() {
  static const std::vector<Figure> figures = [] {
    FigureTable table;
    add_device(table);
    add_interconnect(table);
    add_kernel_figures(table);
    add_transfers(table);
    add_overlap(table);
    add_engines(table);
    return table.figures;
  }();
  return figures;
}

bool is_kernel_key(std::string_view key) {
  const auto group_of = [](std::string_view whole) { return std::string(whole.substr(0, whole.find('.') + 1)); };
  static const std::set<std::string> groups = [&] {
    FigureTable table;
    add_kernel_figures(table);
    std::set<std::string> names;
    for (const Figure& figure : table.figures) names.insert(group_of(figure.key));
    return names;
  }();
  return groups.contains(group_of(key));
}

const Figure& find_figure(std::string_view key) {
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> names;
    for (const Figure& figure : all_figures()) names.push_back(figure.key);
    return names;
  }();
  return all_figures()[index_of_name("key", key, keys)];
}

void apply_setting(System& system, std::string_view setting) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos) fail("write KEY=VALUE, as in link.bandwidth=900GB/s or link.bandwidth=2x");
  const Figure& figure = find_figure(trim(setting.substr(0, equals)));
  const Device before = system.device;
  figure.set(system, figure.parse(setting.substr(equals + 1), figure.get(system)));
  if (figure.key == "device.power" || figure.key == "device.memory_bandwidth") keep_transfer_energy(before, system);
  // A datasheet's figure is replaced by that of another datasheet.
  if (!is_nominal(system, figure.key)) system.basis[figure.key] = Basis::derived;
}

bool is_nominal(const System& system, const std::string& key) {
  return system.basis.contains(key) && system.basis.at(key) == Basis::datasheet;
}

const std::string& name_of(Basis basis) { return basis_names().at(static_cast<size_t>(basis)); }

Basis parse_basis(std::string_view name) { return static_cast<Basis>(index_of_name("basis", name, basis_names())); }

}  // namespace fusesim
