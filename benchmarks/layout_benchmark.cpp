#include <benchmark/benchmark.h>

#include <chrono>
#include <random>

#include "fusesim/viewer/arrows.hpp"

// Compares the time to lay out a frame of 5 million slices with one of 50,000, alternately and at the same zoom.

namespace fusesim::viewer {
namespace {

/// Kernels of 1 to 100 us on three streams, of which one communicates.
Scene scene_of(int ranks, int slices) {
  constexpr int tracks = 3;
  std::mt19937 random(1);
  Timeline timeline{.is_own = true};
  const uint32_t name = timeline.names.add("kernel");
  for (int rank = 0; rank < ranks; ++rank) {
    timeline.ranks.push_back({rank, "rank", std::vector<Track>(tracks)});
    for (Track& track : timeline.ranks.back().tracks) {
      const SliceKind kind =
          &track == &timeline.ranks.back().tracks.back() ? SliceKind::communication : SliceKind::compute;
      for (int64_t index = 0, now = 0; index < divide_up(slices, int64_t{ranks} * tracks); ++index) {
        const int64_t start = now + static_cast<int64_t>(random() % 20'000);
        now = start + std::llround(1000 * std::pow(100, static_cast<double>(random() % 1000) / 1000));
        track.slices.push_back({start, now, kind, name});
      }
    }
  }
  Scene scene;
  scene.set_runs({std::make_shared<const Run>(std::move(timeline))});
  scene.toggle_ranks();
  scene.toggle_ranks();
  return scene;
}

/// The small scene has just enough ranks to fill the window.
const Scene& small_scene() {
  static const Scene scene = scene_of(12, 50'000);
  return scene;
}

/// Shows 1 / `state.range(0)` of the large scene, and the same span of the small one, or all of it if it is shorter.
void compare(benchmark::State& state, const Scene& large, const Scene& small = small_scene()) {
  const int64_t length = large.work().size() / state.range(0);
  std::array<double, 2> seconds{};
  std::mt19937 random(2);
  Frame frame;
  while (state.KeepRunning()) {
    for (const size_t which : {0, 1}) {
      const Scene& scene = which == 0 ? small : large;
      // Each frame is somewhere else, so that the large scene's memory is not in the cache.
      const double place = static_cast<double>(random() % 1000) / 1000;
      const int64_t shown = std::min(length, scene.work().size());
      Camera camera;
      camera.show(Range{0, shown}.shifted(std::llround(place * static_cast<double>(scene.work().size() - shown))));
      const Viewport viewport{1600, 900, 20, place * (height_of(scene.rows()) - 45)};
      const auto start = std::chrono::steady_clock::now();
      lay_out(scene, camera, viewport, frame);
      benchmark::DoNotOptimize(arrows_in_view(scene, camera, viewport, frame));
      seconds.at(which) += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
  state.counters["large_us"] = 1e6 * seconds[1] / static_cast<double>(state.iterations());
  state.counters["large_over_small"] = seconds[1] / seconds[0];
}

void on_1024_ranks(benchmark::State& state) {
  static const Scene scene = scene_of(1024, 5'000'000);
  compare(state, scene);
}

void on_12_long_ranks(benchmark::State& state) {
  static const Scene scene = scene_of(12, 5'000'000);
  compare(state, scene);
}

/// All ranks are in view at once, a few pixels each.
void on_256_shrunken_ranks(benchmark::State& state) {
  const auto shrunken = [](int slices) {
    Scene scene;
    scene.set_runs(scene_of(256, slices).runs());
    scene.set_room(45);
    return scene;
  };
  static const Scene large = shrunken(5'000'000);
  static const Scene small = shrunken(50'000);
  compare(state, large, small);
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps what is registered.
BENCHMARK(on_1024_ranks)->RangeMultiplier(4)->Range(1, 1 << 16);
BENCHMARK(on_12_long_ranks)->RangeMultiplier(8)->Range(1, 1 << 21);
BENCHMARK(on_256_shrunken_ranks)->RangeMultiplier(64)->Range(1, 1 << 12);
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace
}  // namespace fusesim::viewer

BENCHMARK_MAIN();
