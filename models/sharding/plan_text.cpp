#include <fmt/format.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/sharding/chain_op.hpp"

namespace fusesim::sharding {

std::string plan_text(const Query& query) {
  std::string text = fmt::format("{}", fmt::join(plan_in(query).picks, ","));
  for (const Choice& choice : query.op->choices(query)) text += "/" + option_of(query, choice);
  return text;
}

Query with_plan_text(const Query& machine, std::shared_ptr<const graphs::Graph> graph, const std::string& text) {
  const std::vector<std::string> parts = split(text, "/");
  std::vector<int> picks;
  for (const std::string& word : split(parts.empty() ? "" : parts.front(), ","))
    picks.push_back(static_cast<int>(parse_integer(word, 0, INT32_MAX)));
  Query query = with_plan(machine, plan_of(std::move(graph), picks));
  const std::vector<Choice> choices = query.op->choices(query);
  if (choices.size() + 1 != parts.size()) fail("the plan is not of this chain");
  for (size_t index = 0; index < choices.size(); ++index)
    query.choices[choices[index].name] =
        choices[index].options[index_of_name("schedule", parts[index + 1], choices[index].options)];
  return query;
}

}  // namespace fusesim::sharding
