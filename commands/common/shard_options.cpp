#include "fusesim/commands/common/shard_options.hpp"

#include <fmt/format.h>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim::commands {

Command shard_description() {
  return {
      .name = "shard",
      .summary = "Places a sharded matrix op or a chain of them, and gives its collectives and its time",
      .examples = {"fusesim shard mm --mesh 2x2 --shapes 12x8 8x16 --placements S0R RS1 --backward --run",
                   "fusesim shard redistribute --mesh 2x4 --shapes 8192x4096 --placements S0P --to S1R",
                   "fusesim shard examples/mlp-chain.json --policy fastest"},
      .operands = Command::Operands::one,
      .operand = {"OP", "", join(sharding::sharded_op_names(), " ") + "; or a chain's JSON file"},
      .query_flags = Command::QueryFlags::only_set,
      .options = {{"mesh", "AxB", "its dimensions; ranks are row-major in it"},
                  {"shapes", "SHAPE...", "of the inputs, in PyTorch's order: 12x8 8x16, or scalar"},
                  {"placements", "PLACEMENT...", "of each input: R, P or S and a dimension, for each mesh dimension"},
                  {"to", "PLACEMENT", "redistributes the output to this"},
                  {"policy", "dtensor|fastest", "PyTorch's choice (default), or the least simulated time"},
                  {"backward", "", "adds the backward pass"},
                  {"gradient", "PLACEMENT", "of the output's gradient (default: the output's, with R for P)"},
                  {"alpha", "NUMBER", "of addmm and baddbmm, as is --beta (default 1)"},
                  {"beta", "NUMBER", "0 ignores the bias"},
                  {"dims", "A,B:C,D", "that tensordot sums over, or their count (default 2)"},
                  {"offsets", "ROW,ROW", "at which grouped-mm's groups end (default: equal groups)"},
                  {"causal", "", "for sdpa"},
                  {"dtype", "DTYPE", "of the inputs (default bf16; for scaled-mm fp8)"},
                  {"out-dtype", "DTYPE", "of the output"},
                  {"system", "NAME|FILE", "the machine (default h100-sxm)"},
                  {"ranks-per-node", "COUNT", "also DTensor's devices a host (default: as many as a node holds)"},
                  {"launch", "graph|eager", "as for predict"},
                  {"run", "", "executes it on threads, and compares with the unsharded result"},
                  output_flag("trace", "FILE", "writes the predicted timeline"),
                  {"plan", "TEXT", "in place of --policy: the `plan` of an earlier --json"}}};
}

std::shared_ptr<const graphs::Graph> graph_of(const Arguments& arguments) {
  const std::string subject = arguments.subject();
  const bool is_file = lower_case(subject).ends_with(".json") || subject.find('/') != std::string::npos;
  sharding::Chain chain = is_file ? sharding::read_chain(subject) : sharding::chain_of(subject, arguments.options);
  for (const char* name : {"shapes", "placements", "to", "alpha", "beta", "dims", "offsets", "causal", "out-dtype"}) {
    if (is_file && arguments.has(name)) fail("--{}: a chain's file gives this for each op", name);
  }
  for (const char* name : {"mesh", "dtype", "backward", "gradient"}) {
    if (const auto value = arguments.option(name)) chain.options[name] = value->empty() ? "yes" : *value;
  }
  return std::make_shared<const graphs::Graph>(sharding::graph_of(chain));
}

Query machine_of(const Arguments& arguments, const graphs::Graph& graph, Catalog& catalog) {
  Flags flags = arguments.query;
  for (const char* name : {"system", "ranks-per-node", "launch"}) {
    if (const auto value = arguments.option(name)) flags[name] = *value;
  }
  return sharding::sharded_query(graph, flags, catalog);
}

}  // namespace fusesim::commands
