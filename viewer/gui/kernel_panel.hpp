#pragma once

#include "fusesim/viewer/browser.hpp"

namespace fusesim::viewer {

/// The first run's table of kernels. A click on a heading sorts it, and one on a row goes to that kernel's next call.
class KernelPanel {
 public:
  void draw(Browser& browser);

  const std::vector<KernelRow>& rows() const { return rows_; }

 private:
  static void headings(const std::string& letter);
  void row(Browser& browser, int index);

  std::weak_ptr<const Run> run_;
  std::vector<KernelRow> rows_;
};

}  // namespace fusesim::viewer
