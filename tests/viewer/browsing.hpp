#pragma once

#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/viewer/session.hpp"

namespace fusesim::test {

/// The two ranks of late_rank_files, all in view at one microsecond a pixel, in rows of about one line.
class Browsing : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<std::string> files = late_rank_files();
    paths = {scratch.write("0.json", files[0]), scratch.write("1.json", files[1])};
    browser.viewport = {312, 400, 20};
    browser.scene.set_room(9.7);
    browser.open({viewer::load_run(paths, {})});
    browser.fit();
  }

  const viewer::Frame& laid_out() {
    lay_out(browser.scene, browser.camera, browser.viewport, frame);
    return frame;
  }

  std::vector<std::string> row_names() {
    std::vector<std::string> names;
    for (const viewer::PlacedRow& row : laid_out().rows) names.push_back(browser.scene.name_of(row.row.key));
    return names;
  }

  std::string selected() const {
    const viewer::Selection selection = browser.selection().value();
    const viewer::Run& run = *browser.scene.runs()[selection.run];
    return run.labels[run.timeline()[selection.slice].name] + " on " + std::to_string(selection.slice.rank);
  }

  Scratch scratch;
  std::vector<std::string> paths;
  viewer::Browser browser;
  viewer::Frame frame;
};

/// A profile of one rank with these events.
inline std::shared_ptr<const viewer::Run> run_of_events(const std::vector<std::string>& events) {
  const Scratch scratch;
  return viewer::load_run({scratch.write("0.json", trace_of_rank(0, events, 1))}, {});
}

}  // namespace fusesim::test
