#pragma once

#include <exception>
#include <stop_token>

namespace fusesim {

/// No Error, so that nothing takes it for the fault of one row or point and goes on.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

/// Through this, another thread asks this one to give up its work. A thread that works for another takes a copy.
inline thread_local std::stop_token interruption;

/// Long work calls this often.
inline void check_interruption() {
  if (interruption.stop_requested()) throw Interrupted();
}

}  // namespace fusesim
