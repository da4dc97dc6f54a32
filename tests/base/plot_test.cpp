#include "fusesim/base/plot.hpp"

#include <cmath>

#include "fusesim/base/heat_map.hpp"
#include "fusesim/base/html.hpp"
#include "fusesim/base/report_file.hpp"
#include "fusesim/base/svg.hpp"
#include "fusesim/base/ticks.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(Ticks, AreRoundAndEncloseTheValues) {
  using testing::ElementsAre;
  EXPECT_THAT(linear_ticks(3, 19), ElementsAre(0, 5, 10, 15, 20));
  EXPECT_THAT(logarithmic_ticks(110, 290, 10), ElementsAre(100, 150, 200, 250, 300));
  EXPECT_THAT(logarithmic_ticks(3, 40, 10), ElementsAre(2, 5, 10, 20, 50));
  EXPECT_THAT(logarithmic_ticks(3, 4000, 10), ElementsAre(1, 10, 100, 1000, 10000));
  EXPECT_THAT(logarithmic_ticks(4, 16, 2), ElementsAre(4, 8, 16));
}

TEST(Ticks, OfALogarithmicAxisAreFewAndPositive) {
  for (int power = -30; power < 30; ++power) {
    const double least = std::pow(1.7, power);
    for (const double factor : {1.0, 1.0005, 1.01, 2.99, 3.0, 299.0, 1e9}) {
      const std::vector<double> ticks = logarithmic_ticks(least, least * factor, 10);
      EXPECT_TRUE(ticks.size() >= 2 && ticks.size() <= 11) << least << " " << factor;
      EXPECT_TRUE(ticks.front() > 0 && ticks.front() <= least * 1.000001 && ticks.back() >= least * factor * 0.999999)
          << least << " " << factor;
    }
  }
}

TEST(Figures, DrawWhatAnAxisCannotShowAtItsEdge) {
  const Axis axis{"size", [](double size) { return std::to_string(std::lround(size)); }};
  const Plot plot{
      "title", axis, axis, {{"line", Series::Style::line, 0, {{0, -1}, {10, NAN}, {100, INFINITY}, {50, 5}}}}};
  EXPECT_THAT(to_svg(plot), testing::Not(testing::ContainsRegex("nan|inf")));
}

TEST(Figures, KeepAUsersTextValid) {
  EXPECT_EQ(escape_html("<é\xff\xef\xbf\xbf"), "&#60;é\xef\xbf\xbd?");
  // Each letter is 0.64 em wide and the ellipsis 1, so 4 em hold two letters on either side.
  EXPECT_EQ(svg::shortened("äöüäöüäöü", 40, 10), "äö…öü");
}

TEST(Figures, ShadeTheBestCellTheDeepest) {
  HeatMap map{.columns = {"a", "b"},
              .rows = {"c"},
              .cells = {{0, 0, {"quick"}, 1}, {1, 0, {"slow"}, 9}},
              .value_name = "time",
              .value_label = [](double time) { return std::to_string(time); }};
  EXPECT_THAT(to_svg(map), testing::ContainsRegex(R"(opacity="0.65"/><text[^>]*>quick<)"));
  map.lower_is_better = false;
  EXPECT_THAT(to_svg(map), testing::ContainsRegex(R"(opacity="0.65"/><text[^>]*>slow<)"));
}

TEST(Reports, TakeTheirFormatFromTheirEnding) {
  const Scratch scratch;
  const auto written = [&](const std::string& name) {
    write_report(
        scratch.path(name), [] { return "page"; }, [] { return "<svg/>"; });
    return scratch.read(name);
  };
  for (const char* name : {"a.html", "a.svg.HTM", "svg"}) EXPECT_EQ(written(name), "page");
  EXPECT_EQ(written("a.Svg"), R"(<svg xmlns="http://www.w3.org/2000/svg"/>)");
  EXPECT_THAT(error_of([&] { written("a.jpg"); }), HasSubstr("end the name in .html"));
}

}  // namespace
}  // namespace fusesim::test
