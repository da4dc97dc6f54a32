#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace fusesim {

/// Anything that stops fusesim from answering. The message names the cause and, where there is one, the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The query is valid, but exceeds a limit on the work.
class TooLarge : public Error {
 public:
  using Error::Error;
};

/// The input is valid, but what it describes is wrong: a schedule with a race, a run or a trace that cannot end.
class CheckFailed : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `action`, and puts `place` (a flag, a file and line) in front of any Error that it throws.
template <typename Action>
auto at_place(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const CheckFailed& error) {
    throw CheckFailed(fmt::format("{}: {}", place, error.what()));
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

}  // namespace fusesim
