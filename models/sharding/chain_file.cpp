#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/sharding/chain.hpp"

namespace fusesim::sharding {
namespace {

constexpr size_t largest_file = size_t{4} << 20U;
constexpr size_t most_calls = 256;

/// Each member's text, by the known name of its key.
Flags members_of(const Json& object, const std::vector<std::string>& known) {
  Flags members;
  const Json named = with_known_keys(object, known);
  for (const auto& [key, value] : named.items()) {
    members[key] = value.is_structured() ? value.dump() : flag_text(value);
    std::erase(members[key], '"');
  }
  return members;
}

std::string take(Flags& members, const std::string& key) {
  if (!members.contains(key)) fail(R"(it has no "{}")", key);
  return members.extract(key).mapped();
}

Chain read_document(const Json& file) {
  const std::vector<std::string> keys{"format",   "version",  "description", "mesh", "dtype",
                                      "backward", "gradient", "tensors",     "ops"};
  require_format(file, "fusesim-chain", 1);
  const Json document = with_known_keys(file, keys);
  Chain chain{.options = members_of(document, keys)};
  take(chain.options, "tensors");
  take(chain.options, "ops");
  for (const auto& tensor : document.at("tensors").items()) {
    at_place("tensor " + printable(tensor.key()), [&] {
      Flags members = members_of(tensor.value(), {"shape", "placement", "dtype", "weight"});
      chain.inputs.push_back({tensor.key(), take(members, "shape"), take(members, "placement"), members["dtype"],
                              parse_yes_or_no(members, "weight").value_or(false)});
    });
  }
  if (document.at("ops").empty() || document.at("ops").size() > most_calls) fail("a chain has 1 to {} ops", most_calls);
  for (const Json& entry : document.at("ops")) {
    at_place(fmt::format("op {}", chain.calls.size() + 1), [&] {
      Flags members = members_of(
          entry, {"op", "inputs", "output", "alpha", "beta", "causal", "dims", "offsets", "out-dtype", "to"});
      Chain::Call call{take(members, "op"), split(take(members, "inputs"), "[],"), take(members, "output")};
      call.options = std::move(members);
      chain.calls.push_back(std::move(call));
    });
  }
  return chain;
}

}  // namespace

Chain read_chain(const std::string& path) {
  const std::string text = read_text_file(path, largest_file);
  Chain chain;
  at_place(path, [&] { read_json(text, [&](const Json& file) { chain = read_document(file); }); });
  return chain;
}

Chain chain_of(const std::string& op, const Flags& options) {
  const auto words = [&](const char* flag) {
    if (!options.contains(flag))
      fail("--{} is missing, as in: shard mm --mesh 2x2 --shapes 12x8 8x16 --placements S0R RS1", flag);
    return split(options.at(flag), " ");
  };
  const std::vector<std::string> shapes = words("shapes");
  const std::vector<std::string> placements = words("placements");
  if (shapes.size() != placements.size())
    fail("--placements: it has {} entries, and --shapes has {}", placements.size(), shapes.size());
  Chain chain{.calls = {{.op = op, .output = "out"}}};
  for (size_t index = 0; index < shapes.size(); ++index) {
    chain.inputs.push_back({fmt::format("input {}", index), shapes[index], placements[index]});
    chain.calls.front().inputs.push_back(chain.inputs.back().name);
  }
  for (const char* name : {"alpha", "beta", "causal", "dims", "offsets", "out-dtype", "to"}) {
    if (options.contains(name)) chain.calls.front().options[name] = options.at(name).empty() ? "yes" : options.at(name);
  }
  return chain;
}

}  // namespace fusesim::sharding
