#include "fusesim/sim/invent/pseudocode.hpp"

#include <fmt/core.h>

namespace fusesim::invent {
namespace {

using Lines = std::vector<std::string>;

struct Loop {
  size_t body = 1;
  size_t times = 1;
};

/// The loop at the start of `labels` that saves the most lines.
Loop loop_at(std::span<const std::string> labels) {
  Loop best;
  for (size_t body = 1; 2 * body <= labels.size(); ++body) {
    const auto repeated = static_cast<size_t>(std::ranges::mismatch(labels.subspan(body), labels).in2 - labels.begin());
    if (repeated / body * body > (best.times - 1) * best.body) best = {body, 1 + repeated / body};
  }
  return best;
}

void write_lines(std::span<const std::string> labels, const std::string& indent, Lines& lines) {
  while (!labels.empty()) {
    const auto [body, times] = loop_at(labels);
    if (body == 1) {
      lines.push_back(indent + (times > 1 ? fmt::format("{} times: ", times) : "") + labels.front());
    } else {
      lines.push_back(fmt::format("{}{} times:", indent, times));
      write_lines(labels.first(body), indent + "  ", lines);
    }
    labels = labels.subspan(body * times);
  }
}

}  // namespace

Lines pseudocode_of(std::span<const own::Step> steps) {
  std::vector<Lines> labels(own::most_streams);
  for (const own::Step& step : steps) labels.at(step.stream).push_back(step.label);
  Lines lines;
  for (auto stream = labels.begin(); stream != labels.end();) {
    const auto next = std::find_if(stream, labels.end(), [&](const Lines& other) { return other != *stream; });
    if (!stream->empty()) {
      lines.push_back(next == stream + 1
                          ? fmt::format("stream {}:", stream - labels.begin())
                          : fmt::format("streams {} to {}:", stream - labels.begin(), next - labels.begin() - 1));
      write_lines(*stream, "  ", lines);
    }
    stream = next;
  }
  return lines;
}

}  // namespace fusesim::invent
