#pragma once

#include <exception>
#include <stop_token>

namespace fusesim {

/// This does not derive from Error, so that no handler mistakes it for one bad row or point and carries on.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

/// Another thread cancels this thread's work through this token. A worker thread copies its parent's token.
inline thread_local std::stop_token interruption;

/// Throws Interrupted if a stop was requested. Long work calls this often.
inline void check_interruption() {
  if (interruption.stop_requested()) throw Interrupted();
}

}  // namespace fusesim
