#include "fusesim/tests/support/random_chains.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/random_queries.hpp"

namespace fusesim::test {
namespace {

using graphs::Shape;

std::vector<Shape> draw_shapes(const std::string& op, Flags& options) {
  const bool is_even = draw(0, 1) == 0;
  const auto size = [&] { return is_even ? 12 : draw(1, 7); };
  const int64_t batch = draw(1, 4);
  const int64_t m = size();
  const int64_t n = size();
  const int64_t k = op.find("add") != std::string::npos && draw(0, 5) == 0 ? 0 : size();
  if (op.find("add") != std::string::npos)
    options.insert({{"alpha", draw_one({"1", "0.5"})}, {"beta", draw_one({"1", "0", "-2"})}});
  if (op == "addmm") return {std::vector<Shape>{{n}, {m, n}, {m, 1}, {}}[draw(0, 3)], {m, k}, {k, n}};
  if (op == "baddbmm")
    return {std::vector<Shape>{{batch, m, n}, {batch, 1, n}}[draw(0, 1)], {batch, m, k}, {batch, k, n}};
  if (op == "bmm") return {{batch, m, k}, {batch, k, n}};
  if (op == "matmul") return {{batch, m, k}, draw(0, 2) == 0 ? Shape{k} : Shape{k, n}};
  if (op == "t") return {{m, n}};
  if (op == "redistribute") return {{batch, m, n}};
  if (op == "scaled-mm") return {{m, k}, {k, n}, draw(0, 1) == 0 ? Shape{} : Shape{m, 1}, {1, n}};
  if (op == "grouped-mm") return {{m, 16}, {batch, 16, 8 * draw(1, 4)}};
  if (op == "tensordot") options["dims"] = "0:0";
  if (op != "sdpa") return {op == "tensordot" ? Shape{k, m} : Shape{m, k}, {k, n}};
  options["causal"] = draw_one({"yes", "no"});
  return std::vector(3, Shape{batch, draw(1, 4), m, k});
}

std::string draw_placement(const graphs::Mesh& mesh, const Shape& shape, bool may_be_partial, int skipped = -1) {
  graphs::Placements placements;
  for (size_t each = 0; each < mesh.dimensions(); ++each) {
    const auto choice =
        static_cast<int>(draw(may_be_partial ? graphs::partial : graphs::replicate, std::ssize(shape) - 1));
    placements.push_back(choice == skipped ? graphs::replicate : choice);
  }
  graphs::Placements with_zigzag = placements;
  if (int& one = with_zigzag[draw(0, std::ssize(placements) - 1)]; one >= 0 && draw(0, 1) == 0)
    one = graphs::zigzag(one);
  return graphs::placements_text(mesh.has_room_for_zigzags(shape, with_zigzag) ? with_zigzag : placements);
}

}  // namespace

std::pair<std::shared_ptr<const graphs::Graph>, std::string> draw_sharded_op() {
  const std::string op = draw(0, 2) == 0 ? "mm" : draw_one(sharding::sharded_op_names());
  Flags options{{"mesh", draw_one({"2", "3", "4", "2x2", "1x3", "3x2", "2x1x2"})},
                {"dtype", op == "scaled-mm" ? "fp8" : draw_one({"fp32", "bf16"})}};
  const graphs::Mesh mesh = graphs::Mesh::parse(options["mesh"]);
  const std::vector<Shape> shapes = draw_shapes(op, options);
  for (const Shape& shape : shapes) {
    options["shapes"] += graphs::shape_text(shape) + " ";
    options["placements"] += draw_placement(mesh, shape, true, op == "matmul" && shape.size() == 3 ? 1 : -1) + " ";
  }
  if (op == "redistribute" || op == "mm")
    options["to"] = draw_placement(mesh, op == "mm" ? Shape{shapes[0][0], shapes[1][1]} : shapes[0], false);
  if (op != "scaled-mm" && draw(0, 2) > 0) options["backward"] = "yes";
  sharding::Chain chain = sharding::chain_of(op, options);
  chain.options = options;
  std::string words = op;
  for (const auto& [name, value] : options) words += fmt::format(" --{} {}", name, value);
  return {std::make_shared<const graphs::Graph>(sharding::graph_of(chain)), words};
}

}  // namespace fusesim::test
