#include "fusesim/viewer/palette.hpp"

#include <cmath>

#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using Triple = std::array<double, 3>;
using Mixture = std::array<Triple, 3>;

/// Normal sight, and protanopia, deuteranopia and tritanopia by Machado, Oliveira and Fernandes (2009), on linear RGB.
constexpr std::array<Mixture, 4> sights{
    {{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}},
     {{{0.152286, 1.052583, -0.204868}, {0.114503, 0.786281, 0.099216}, {-0.003882, -0.048116, 1.051998}}},
     {{{0.367322, 0.860646, -0.227968}, {0.280085, 0.672501, 0.047413}, {-0.011820, 0.042940, 0.968881}}},
     {{{1.255528, -0.076749, -0.178779}, {-0.078411, 0.930809, 0.147602}, {0.004733, 0.691367, 0.303900}}}}};

constexpr Mixture rgb_to_xyz{{{0.4124, 0.3576, 0.1805}, {0.2126, 0.7152, 0.0722}, {0.0193, 0.1192, 0.9505}}};

Triple mixed(const Mixture& mixture, const Triple& light) {
  Triple result{};
  std::ranges::transform(mixture, result.begin(), [&](const Triple& row) {
    return std::clamp(row[0] * light[0] + row[1] * light[1] + row[2] * light[2], 0.0, 1.1);
  });
  return result;
}

Triple linear_light(viewer::Rgb colour) {
  const auto channel = [&](unsigned shift) {
    const double value = (colour >> shift & 0xffU) / 255.0;
    return value <= 0.04045 ? value / 12.92 : std::pow((value + 0.055) / 1.055, 2.4);
  };
  return {channel(16), channel(8), channel(0)};
}

Triple cielab(viewer::Rgb colour, const Mixture& sight) {
  const auto curve = [](double value) { return value > 0.008856 ? std::cbrt(value) : 7.787 * value + 16.0 / 116; };
  const auto [x, y, z] = mixed(rgb_to_xyz, mixed(sight, linear_light(colour)));
  return {116 * curve(y) - 16, 500 * (curve(x / 0.9505) - curve(y)), 200 * (curve(y) - curve(z / 1.089))};
}

TEST(Palette, ColoursOfOneRowDifferForTheColourBlind) {
  using enum viewer::Activity;
  // A difference of about 2 in CIELAB can just be seen.
  constexpr double least_difference = 15;
  for (const auto& [first, last] :
       {std::pair{computing, idle}, {gemm, wait}, {forward, annotation}, {annotation, launch}}) {
    const auto row = std::span(&paint_of(first), &paint_of(last) + 1);
    for (const viewer::Paint& one : row) {
      for (const viewer::Paint& other : std::span(row.data(), &one)) {
        for (const Mixture& sight : sights) {
          const Triple a = cielab(one.colour, sight);
          const Triple b = cielab(other.colour, sight);
          EXPECT_GE(std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]), least_difference)
              << one.name << ", " << other.name;
        }
      }
    }
  }
}

TEST(Palette, LabelsHaveTheContrastThatWcagAsksOfText) {
  const auto lightness = [](viewer::Rgb colour) { return mixed(rgb_to_xyz, linear_light(colour))[1] + 0.05; };
  for (const viewer::Paint& paint : viewer::paints) {
    const double ratio = lightness(paint.colour) / lightness(viewer::label_colour_on(paint.colour));
    EXPECT_GE(std::max(ratio, 1 / ratio), 4.5) << paint.name;
  }
}

}  // namespace
}  // namespace fusesim::test
