// fusesim._core: the commands, in this process.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <future>
#include <thread>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/programs.hpp"
#include "fusesim/commands/all_commands.hpp"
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

/// Waits briefly without the GIL, and returns whether the work is done. It avoids py::gil_scoped_release: when Python
/// exits, retaking the GIL unwinds a daemon thread, and in a destructor that would abort the process.
bool wait_unlocked(const std::future<std::string>& work) {
  constexpr std::chrono::milliseconds moment{50};
  PyThreadState* state = PyEval_SaveThread();
  const bool is_done = work.wait_for(moment) == std::future_status::ready;
  PyEval_RestoreThread(state);
  return is_done;
}

/// Python runs its signal handlers only on the calling thread, so a second thread does the work while this one polls.
py::bytes answer(const std::string& command, const std::vector<std::string>& operands, const Flags& flags) {
  std::packaged_task<std::string(std::stop_token)> task([&](std::stop_token end) {
    interruption = std::move(end);
    return json_answer(command, operands, flags);
  });
  std::future<std::string> work = task.get_future();
  // However this function is left, the thread is asked to end, and awaited.
  const std::jthread thread([&](std::stop_token end) { task(std::move(end)); });
  for (bool is_done = false; !is_done;) {
    is_done = wait_unlocked(work);
    // Signals are checked even when the work is done: a terminal's Ctrl-C also ends the engine, and that failure is not
    // the cause.
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
  return work.get();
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
  module.attr("version") = FUSESIM_VERSION;
  module.def("answer", answer);
  module.def("look_for_programs_in", look_for_programs_in);
  define_schedule(module);
}
