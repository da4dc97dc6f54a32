#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "fusesim/base/units.hpp"

namespace fusesim {

struct Query;

/// What a rank that does not compute may be waiting for. If it waits for several, the first of them counts.
enum class Exposure : uint8_t { tensor, context, expert, pipeline, data, other_ranks };

inline constexpr std::array exposure_names{"tensor", "context", "expert", "pipeline", "data", "other_ranks"};

/// The work of an op that processes tokens with a whole model, on all of its devices.
struct Job {
  std::string model;
  int64_t parameters = 0;
  std::function<double()> flops;  ///< It takes a while to count, and searches never ask.
  double tokens = 0;
  int devices = 1;
  std::vector<std::pair<const char*, int>> degrees;  ///< The degrees of parallelism, such as {"tp", 8}.
  std::vector<std::pair<const char*, bool>> switches;
  double memory = 0;  ///< The bytes on the fullest device, which `memory_parts` splits.
  std::vector<std::pair<const char*, double>> memory_parts;

  /// Tokens per second per device.
  double throughput(Seconds time) const { return tokens / time.count() / devices; }
};

/// The ways to lay a job out over devices, for `tune`. For each layout, `tune` searches one size, such as the batch.
struct LayoutSpace {
  std::map<std::string, std::string> given;  ///< The flags that every layout shares.
  std::vector<std::map<std::string, std::string>> layouts;
  /// A layout takes the first of these with which it fits. Each saves more memory than the last, and costs more time.
  std::vector<std::map<std::string, std::string>> savings{{}};
  /// The best layouts then try each of these changes in turn, and keep those that gain.
  std::vector<std::map<std::string, std::string>> refinements{};
  std::vector<std::string> flag_order;  ///< A layout's flags are printed in this order.
  std::string size_flag;
  std::function<std::string(const Query&, int64_t size)> size_text;
  std::function<int64_t(const Query&)> largest_size;
  std::vector<int64_t> further_sizes{};  ///< The best layouts try these too.
  bool size_adds_time = false;           ///< A limit on the time then limits the size.
  std::function<void(std::map<std::string, std::string>&)>
      simplify;  ///< Makes a query quick enough for the first screening.
  /// If it is set, layouts that fail it are taken only where there are no others.
  std::function<bool(const Query&)> is_offered{};
  /// How each engine would be told to run a query, by the engine's name.
  std::function<std::vector<std::pair<std::string, std::string>>(const Query&)> in_engines{};
};

}  // namespace fusesim
