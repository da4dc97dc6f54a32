#pragma once

#include "fusesim/viewer/session.hpp"

// The two ways to show a session. Each returns the JSON document of what it showed last.

namespace fusesim::viewer {

struct DisplayOptions {
  int width = 1600;  ///< The width and height are in pixels at a scale of 1.
  int height = 900;
  std::optional<float> scale;  ///< The default is the monitor's scale.
  std::string search;          ///< A search whose first match in view is selected.
  std::string state_file;      ///< A file that is kept up to date with the JSON document.
};

/// Returns when the window is closed. Fails if there is no display.
std::string show_window(Session& session, const DisplayOptions& options);

/// Needs neither a display nor OpenGL's drivers.
std::string write_screenshot(Session& session, const DisplayOptions& options, const std::string& path);

}  // namespace fusesim::viewer
