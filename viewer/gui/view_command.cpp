#include "fusesim/viewer/gui/view_command.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/trace_options.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/viewer/gui/display.hpp"

namespace fusesim::commands {
namespace {

viewer::DisplayOptions display_options(const Arguments& arguments) {
  constexpr int least_side = 400;
  constexpr int most_side = 4096;
  viewer::DisplayOptions options{.search = arguments.option("find").value_or(""),
                                 .state_file = arguments.option("state").value_or("")};
  if (const auto size = arguments.option("size")) {
    at_place("--size", [&] {
      const auto sides = split(lower_case(*size), "x");
      if (sides.size() != 2) fail("write WIDTHxHEIGHT, as in 1600x900");
      options.width = static_cast<int>(parse_integer(sides[0], least_side, most_side));
      options.height = static_cast<int>(parse_integer(sides[1], least_side, most_side));
    });
  }
  if (const auto scale = arguments.option("scale")) {
    options.scale = static_cast<float>(at_place("--scale", [&] { return parse_number(*scale); }));
    if (*options.scale < 0.5 || *options.scale > 4) fail("--scale: it must lie between 0.5 and 4");
  }
  return options;
}

/// Whether the operand is to be simulated: it has query flags, is a schedule file, or names an op and no existing file.
bool names_an_op(const Arguments& arguments) {
  std::error_code ignored;
  const std::string subject = arguments.subject();
  return !arguments.query.empty() || names_schedule(subject) ||
         (!subject.empty() && !std::filesystem::exists(subject, ignored) &&
          std::ranges::count(all_ops(), subject, &Op::name) > 0);
}

viewer::Question replay_question(const Arguments& arguments, const NamePatterns& patterns) {
  const std::vector<std::string> paths(arguments.operands.begin() + 1, arguments.operands.end());
  const Flags what_if = replay_what_if(arguments);
  return viewer::Question::of_replay(std::make_shared<viewer::Recording>(paths, patterns, nullptr, what_if), what_if);
}

viewer::Light light_of(const Arguments& arguments) {
  const bool lights_path = arguments.has("critical-path");
  if (lights_path && arguments.has("exposed")) fail("give --critical-path or --exposed, not both");
  return lights_path                ? viewer::Light::critical_path
         : arguments.has("exposed") ? viewer::Light::exposed
                                    : viewer::Light::all;
}

void fill(viewer::Session& session, const Arguments& arguments) {
  const NamePatterns patterns = name_patterns(arguments);
  const auto against = arguments.option("against");
  const auto other = against ? at_place("--against", [&] { return viewer::load_run({*against}, patterns); }) : nullptr;
  const bool replays = arguments.subject() == "replay" && arguments.operands.size() > 1;
  for (const FlagInfo& flag : with_replay_options({})) {
    if (!replays && arguments.has(flag.name)) fail("--{}: it goes with view replay FILE", flag.name);
  }
  if (replays || names_an_op(arguments)) {
    if (!replays && arguments.operands.size() != 1)
      fail("predict's flags go with one op; to see a file beside it, add --against FILE");
    session.question =
        replays ? replay_question(arguments, patterns) : viewer::Question::of(arguments.subject(), arguments.query);
    session.ask(other);
    session.wait();
    if (!session.outcome.error.empty()) throw Error(session.outcome.error);
  } else if (!arguments.operands.empty()) {
    session.show(arguments.operands, viewer::load_run(arguments.operands, patterns), other);
  } else if (against || arguments.has("screenshot")) {
    fail("name a trace, or an op with predict's flags");
  }
}

Answer run_view(const Arguments& arguments) {
  const viewer::DisplayOptions options = display_options(arguments);
  viewer::Session session(name_patterns(arguments));
  viewer::Browser& browser = session.browser;
  browser.scene.set_light(light_of(arguments));
  fill(session, arguments);
  const auto screenshot = arguments.option("screenshot");
  if (screenshot) session.wait();
  if (!browser.scene.runs().empty() && (arguments.has("step") || arguments.has("window"))) {
    const Trace& trace = browser.scene.runs().front()->trace;
    Range time = chosen_windows(arguments, trace).front();
    browser.show_time(time.shifted(-browser.scene.offset_ns(0)));
    if (const auto number = arguments.option("step")) {
      const viewer::Step step = viewer::step_numbered(trace, parse_integer(*number, 0, int64_t{1} << 50));
      browser.show_step(step);
      time = step.time;
    }
    browser.measure(time.shifted(-browser.scene.offset_ns(0)));
  }
  for (const auto& run : browser.scene.runs()) print_warnings(run->warnings);
  const std::string state =
      screenshot ? write_screenshot(session, options, *screenshot) : show_window(session, options);
  // The window or the screenshot replaces the text output; the JSON output is the viewer's state.
  return {[state](const Write& write) { write(state); }, [] {}};
}

}  // namespace

Command view_command() {
  return {
      .name = "view",
      .summary = view_summary,
      .run = run_view,
      .examples = {"fusesim view profiles/", "fusesim view gemm-rs --m 8192 --n 8192 --k 28672 --against measured.json",
                   "fusesim view rank0.json.gz --step 10 --screenshot step.png"},
      .operands = Command::Operands::any,
      .operand =
          {"FILE|OP", "",
           "traces or a folder of ranks; an op or a schedule file, with predict's flags; or replay and its files"},
      .query_flags = Command::QueryFlags::all,
      .options = with_trace_options(with_replay_options(
          {{"against", "FILE", "a second run on the same time axis (for an op, serial by default)"},
           output_flag("screenshot", "FILE.png", "writes a picture instead of opening a window; needs no display"),
           {"find", "TEXT", "searches, and selects the first match"},
           {"critical-path", "", "lights it, and dims the rest"},
           {"exposed", "", "lights the communication that no computation hides, and dims the rest"},
           {"size", "WIDTHxHEIGHT", "default 1600x900"},
           {"scale", "FACTOR", "of text and all else (default: the monitor's)"},
           output_flag("state", "FILE", "is kept up to date with what the window shows, as JSON")}))};
}

}  // namespace fusesim::commands
