#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "fusesim/base/units.hpp"

namespace fusesim {

struct Query;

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
  std::vector<std::string> flag_order;  ///< A layout's flags are printed in this order.
  std::string size_flag;
  std::function<std::string(int64_t size)> size_text;
  std::function<int64_t(const Query&)> largest_size;
  bool size_adds_time = false;  ///< A limit on the time then limits the size.
  std::function<void(std::map<std::string, std::string>&)>
      simplify;  ///< Makes a query quick enough for the first screening.
};

}  // namespace fusesim
