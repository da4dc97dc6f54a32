// Takes the place of window.cpp in fusesim-screenshot, which loads neither OpenGL nor X11.

#include "fusesim/base/error.hpp"

namespace fusesim::viewer {

class Session;
struct DisplayOptions;

std::string show_window(Session& /*session*/, const DisplayOptions& /*options*/) {
  fail(
      "a window needs OpenGL, and this machine has no libGL.so.1; install it (on Debian, libgl1), or write a picture "
      "instead with --screenshot FILE.png");
}

}  // namespace fusesim::viewer
