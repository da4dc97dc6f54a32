// fusesim._core: the commands, in this process.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "calling_thread.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/programs.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/models/own/schedule_function.hpp"
#include "fusesim/sim/engine/worker.hpp"
#include "schedule_binding.hpp"

namespace py = pybind11;

namespace fusesim {
namespace {

std::string json_answer(const std::string& name, const std::vector<std::string>& operands, const Flags& flags) {
  const auto command = std::ranges::find(commands::all_commands(), name, &commands::Command::name);
  if (command == commands::all_commands().end() || !command->run) fail("this process has no command {}", name);
  std::string text;
  answer_to(*command, arguments_for(*command, operands, flags)).write_json([&](std::string_view piece) {
    text += piece;
  });
  return text;
}

/// A daemon thread's call may still be at work when Python exits, and would then use statics that are destroyed.
class RunningCalls {
 public:
  void add(Watch& watch) {
    const std::scoped_lock lock(mutex_);
    calls_[&watch] = getpid();
  }

  void remove(Watch& watch) {
    const std::scoped_lock lock(mutex_);
    calls_.erase(&watch);
    changed_.notify_all();
  }

  void stop_all() {
    std::unique_lock lock(mutex_);
    // A fork has none of its parent's threads.
    std::erase_if(calls_, [](const auto& call) { return call.second != getpid(); });
    for (const auto& [watch, process] : calls_) watch->stop();
    changed_.wait_for(lock, std::chrono::seconds(5), [&] { return calls_.empty(); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Watch*, pid_t> calls_;
};

RunningCalls& running_calls() {
  static RunningCalls calls;
  return calls;
}

/// Nobody keeps this across `serve`: when Python exits, it unwinds a daemon thread there without the GIL.
py::object progress_function(const char* name) { return py::module_::import("fusesim._progress").attr(name); }

/// Serves until the work ends. Returns the KeyboardInterrupt that cut its search short, if one did.
std::optional<py::error_already_set> serve_watched(CallingThread& caller, Watch& watch) {
  std::string shown;
  const auto tick = [&] {
    if (std::string line = watch.progress(); line != shown) progress_function("show")(shown = std::move(line));
  };
  try {
    caller.serve(tick);
    return std::nullopt;
  } catch (const py::error_already_set& raised) {
    if (!raised.matches(PyExc_KeyboardInterrupt) || !watch.cut_short()) throw;
    caller.serve(tick);
    return raised;
  }
}

/// Python runs its signal handlers only on the calling thread, so a second thread does the work while this one serves.
py::bytes answer_on(CallingThread& caller, const std::string& command, const std::vector<std::string>& operands,
                    const Flags& flags) {
  Watch watch(progress_function("is_shown")().cast<bool>());
  std::string text;
  std::packaged_task<void()> task([&] { watch.run([&] { text = json_answer(command, operands, flags); }); });
  std::future<void> work = task.get_future();
  running_calls().add(watch);
  // However this function is left, the thread is asked to end, and awaited.
  const std::jthread thread([&](const std::stop_token& end) {
    const std::stop_callback stop(end, [&] { watch.stop(); });
    task();
    running_calls().remove(watch);
    caller.finish();
  });
  std::optional<py::error_already_set> interrupt = serve_watched(caller, watch);
  try {
    work.get();
  } catch (const Interrupted&) {
    if (!interrupt) throw;
  }
  if (!interrupt) return text;
  if (!text.empty()) interrupt->value().attr("document") = py::bytes(text);
  throw std::move(*interrupt);
}

py::bytes answer(const std::string& command, const std::vector<std::string>& operands, const Flags& flags) {
  CallingThread caller;
  return answer_on(caller, command, operands, flags);
}

/// A name, an op, the knobs with their values, and what fills a schedule. That returns why it declines, or None.
using PythonFunction =
    std::tuple<std::string, std::string, std::vector<std::pair<std::string, std::vector<std::string>>>, py::function>;

void fill_on(CallingThread& caller, py::handle fill, OwnSchedule& schedule, const Flags& knobs) {
  struct Call {
    OwnSchedule schedule;
    std::optional<std::string> why_declined{};
  };
  const auto call = std::make_shared<Call>(Call{schedule});
  caller.run([call, fill, knobs] {
    std::string shape = call->schedule.op();
    for (const auto& [flag, value] : call->schedule.flags()) shape += fmt::format(" --{} {}", flag, value);
    if (!knobs.empty()) shape += " --knob " + knob_words(knobs);
    // Python owns the object that it fills, since a traceback or a variable may keep that.
    const py::object filled = py::cast(std::move(call->schedule));
    call->why_declined = fill(filled, knobs, shape).cast<std::optional<std::string>>();
    call->schedule = filled.cast<const OwnSchedule&>();
  });
  if (const std::optional<std::string>& reason = call->why_declined) throw Declined(*reason);
  schedule = std::move(call->schedule);
}

/// The result borrows both arguments.
ScheduleFunction function_of(const PythonFunction& given, CallingThread& caller) {
  const auto& [name, op, knobs, fill] = given;
  ScheduleFunction function{name, op};
  function.knobs.reserve(knobs.size());
  for (const auto& [knob, values] : knobs) function.knobs.push_back({knob, values});
  function.write = std::bind_front(fill_on, std::ref(caller), py::handle(fill));
  return function;
}

void require_function(const PythonFunction& given) {
  CallingThread unused;
  well_formed(function_of(given, unused));
}

/// The answer while --own finds `functions`. With `lists_written`, also the schedules that they wrote for it.
py::tuple answer_with(const std::string& command, const std::vector<std::string>& operands, const Flags& flags,
                      const std::vector<PythonFunction>& functions, bool lists_written) {
  CallingThread caller;
  std::deque<RegisteredFunction> registered;
  for (const PythonFunction& function : functions) registered.emplace_back(function_of(function, caller));
  const py::bytes text = answer_on(caller, command, operands, flags);
  py::list written;
  for (const RegisteredFunction& function : registered) {
    for (const auto& schedule : lists_written ? function.written() : decltype(function.written())())
      written.append(OwnSchedule(*schedule));
  }
  return py::make_tuple(text, written);
}

/// Messages quote users' files, which need not be UTF-8.
void set_python_error(const char* kind, const std::exception& error) {
  const py::object text = py::bytes(commands::message_of(error)).attr("decode")("utf-8", "replace");
  PyErr_SetObject(py::module_::import("fusesim._errors").attr(kind).ptr(), text.ptr());
}

void translate(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param): pybind11's signature.
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const CheckFailed& error) {
    set_python_error("CheckFailed", error);
  } catch (const FaultySchedule& error) {
    set_python_error("CheckFailed", error);
  } catch (const Error& error) {
    set_python_error("Error", error);
  } catch (const engine::EngineFailed& error) {
    set_python_error("Error", error);
  }
}

}  // namespace
}  // namespace fusesim

PYBIND11_MODULE(_core, module) {
  using namespace fusesim;
  py::register_local_exception_translator(translate);
  Py_AtExit([] { running_calls().stop_all(); });
  module.attr("version") = FUSESIM_VERSION;
  module.def("answer", answer);
  module.def("answer_with", answer_with);
  module.def("require_function", require_function);
  module.def("is_query_flag", [](const std::string& name) { return !query_flag(name).name.empty(); });
  module.def("look_for_programs_in", look_for_programs_in);
  define_schedule(module);
}
