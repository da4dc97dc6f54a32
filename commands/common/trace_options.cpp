#include "fusesim/commands/common/trace_options.hpp"

#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim::commands {
namespace {

Range parse_window(const std::string& text, Range whole) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos) fail("write START:END, as in 10ms:25ms or 10ms:");
  const auto moment = [](std::string_view side, int64_t otherwise) {
    return trim(side).empty() ? otherwise
                              : std::llround(1e9 * std::clamp(parse_quantity(side, Quantity::time), 0.0, 1e9));
  };
  const Range window{moment(text.substr(0, colon), whole.begin), moment(text.substr(colon + 1), whole.end)};
  if (window.overlap(whole).empty())
    fail("it holds no part of the trace, which lasts from 0 to {}", format_nanoseconds(whole.end));
  return window;
}

}  // namespace

std::vector<FlagInfo> with_trace_options(std::vector<FlagInfo> options) {
  options.insert(options.end(), {{"step", "NUMBER", "only the work of this ProfilerStep"},
                                 {"window", "START:END", "only this time, from the trace's start: 10ms:25ms"}});
  return with_name_options(std::move(options));
}

std::vector<FlagInfo> with_name_options(std::vector<FlagInfo> options) {
  options.insert(options.end(),
                 {{"comm", "PATTERNS", "more kernels that communicate, by parts of their names: 'my_ar,ep*send'"},
                  {"compute", "PATTERNS", "kernels that compute, whatever their names suggest"},
                  {"fused", "PATTERNS", "kernels that do both"},
                  {"kernels", "FILE", "a table of more kernel names, with their collectives and libraries"}});
  return options;
}

std::vector<FlagInfo> with_replay_options(std::vector<FlagInfo> options) {
  options.insert(options.end(),
                 {{"from", "NAME|FILE", "the system that a replayed trace is of (default: by its device)"},
                  {"wire", "link|network", "what collectives use whose ranks the trace does not name"},
                  {"overlap", "none|ideal", "no communication runs beside computation, or all of it"},
                  {"no-stragglers", "", "no rank waits for another, and the quickest counts"},
                  {"no-slow-links", "", "a group whose transfers are all too slow gets the usual rate"},
                  {"fuse", "", "fuses collectives with the GEMMs and norms beside them"},
                  {"fuse-only", "OP", "the same, but only as ag-gemm, gemm-rs, gemm-ar or ar-norm"}});
  return options;
}

Flags replay_what_if(const Arguments& arguments) {
  Flags what_if = arguments.query;
  for (const auto& [name, value] : what_if) {
    if (name != "set" && name != "system" && name != "launch" && name != "ranks-per-node")
      fail("--{}: a replay does not take it", name);
  }
  for (const char* name : {"system", "launch", "from", "ranks-per-node", "wire", "overlap", "no-stragglers",
                           "no-slow-links", "fuse", "fuse-only"}) {
    if (const auto value = arguments.option(name)) what_if[name] = *value;
  }
  return what_if;
}

NamePatterns name_patterns(const Arguments& arguments) {
  const auto list = [&](const std::string& option) { return split(arguments.option(option).value_or(""), ","); };
  NamePatterns patterns{list("comm"), list("compute"), list("fused")};
  if (const auto path = arguments.option("kernels"))
    patterns.table = at_place("--kernels", [&] { return read_kernel_table(*path); });
  return patterns;
}

Windows chosen_windows(const Arguments& arguments, const Trace& trace) {
  const auto step = arguments.option("step");
  const auto window = arguments.option("window");
  if (step && window) fail("give --step or --window, not both");
  if (step) return at_place("--step", [&] { return step_windows(trace, parse_integer(*step, 0, int64_t{1} << 50)); });
  return same_window(trace,
                     window ? at_place("--window", [&] { return parse_window(*window, trace.time); }) : trace.time);
}

}  // namespace fusesim::commands
