#include "fusesim/calibration/health/health.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

std::string subject_of(const HealthFinding& finding, const Health& health, NodeNames names) {
  constexpr size_t most_named = 8;
  std::vector<std::string> nodes;
  for (const std::string& host : std::span(finding.hosts).first(std::min(finding.hosts.size(), most_named))) {
    const auto number = std::distance(health.hosts.begin(), health.hosts.find(host)) + 1;
    nodes.push_back(names == NodeNames::shown ? fmt::format("{} (#{})", printable(host), number)
                                              : fmt::format("#{}", number));
  }
  if (nodes.size() == 1) return "Node " + nodes.front();
  if (finding.hosts.size() > most_named) nodes.back() += fmt::format(" and {} more", finding.hosts.size() - most_named);
  return "At least one of the nodes " + join(nodes);
}

}  // namespace

std::string without_hosts(std::string_view text, const Health& health) {
  const auto is_in_a_word = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string result;
  for (size_t at = 0; at < text.size();) {
    std::string part(1, text[at]);
    size_t length = 0;
    int number = 0;
    for (const std::string_view host : health.hosts) {
      ++number;
      for (const std::string_view name : {host, host.substr(0, host.find('.'))}) {
        if (name.size() <= length || !text.substr(at).starts_with(name) || is_in_a_word(at - 1) ||
            is_in_a_word(at + name.size()))
          continue;
        length = name.size();
        part = fmt::format("#{}", number);
      }
    }
    result += part;
    at += std::max<size_t>(length, 1);
  }
  return result;
}

std::string headline_of(const Health& health) {
  const size_t count = health.findings.size();
  if (count > 0) return fmt::format("Not healthy: {} finding{}.", count, count == 1 ? "" : "s");
  if (health.checks == 0)
    return "No verdict: no file times a large collective or copies between GPUs that can be compared.";
  return fmt::format("Healthy: {} no slow node, slow fabric or wrong transport.",
                     health.checks == 1 ? "the one run shows" : fmt::format("{} runs show", health.checks));
}

std::vector<std::string> fabrics_not_judged(const Health& health) {
  std::vector<std::string> sentences;
  if (health.checks == health.network_checks)
    sentences.emplace_back("The link inside a node was not judged: add an all-reduce of up to 1 GiB on one node.");
  if (health.network_checks == 0)
    sentences.emplace_back("The network was not judged: add an all-reduce of up to 1 GiB across nodes.");
  return sentences;
}

std::vector<std::string> sentences_of(const Health& health, NodeNames names) {
  std::vector<std::string> sentences;
  sentences.reserve(health.findings.size());
  for (const HealthFinding& finding : health.findings) {
    sentences.push_back(printable(
        finding.hosts.empty() ? finding.text : fmt::format("{} {}", subject_of(finding, health, names), finding.text)));
  }
  return sentences;
}

}  // namespace fusesim
