#pragma once

#include <set>
#include <string>
#include <vector>

namespace fusesim {

/// A fault. Its nodes are kept apart from its words, since a page that gets shared must not name hosts.
struct HealthFinding {
  std::string text;                  ///< A sentence, which lacks its subject if there are hosts.
  std::vector<std::string> hosts{};  ///< The node at fault, or several of which at least one is.
};

/// What a calibration's files say of the cluster's health.
struct Health {
  std::vector<HealthFinding> findings;
  std::vector<std::string> notes;  ///< What is slower than the base, but may be so by design.
  std::set<std::string> hosts;     ///< All that the logs name. A node's number is its place among them.
  int checks = 0;                  ///< The runs and matrices that could be compared with anything.
  int network_checks = 0;          ///< Those of them that span nodes.

  bool is_healthy() const { return findings.empty(); }
};

enum class NodeNames : uint8_t { shown, hidden };

std::string headline_of(const Health& health);
std::vector<std::string> sentences_of(const Health& health, NodeNames names);

/// A sentence for each fabric whose rate no file tests, with the run that would.
std::vector<std::string> fabrics_not_judged(const Health& health);

/// The text with each host's name as its node's number, since users name files after their hosts.
std::string without_hosts(std::string_view text, const Health& health);

}  // namespace fusesim
