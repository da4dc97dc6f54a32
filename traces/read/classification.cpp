#include <algorithm>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {

void classify_slices(TraceFile& file, Timeline& timeline, const NamePatterns& patterns,
                     std::vector<std::string>& warnings) {
  if (file.is_own) return;
  if (file.is_of_ascend()) classify_ascend(file, timeline);
  if (file.is_of_xla()) classify_xla(file, timeline, warnings);
  const bool is_plain = file.is_plain();
  if (is_plain)
    warnings.push_back(printable(file.path) +
                       ": it records no kernels, so its slices count as compute or communication by their names");
  for (TraceThread& thread : file.threads) {
    for (Slice& slice : thread.slices) {
      if (!is_plain && !is_work(slice.kind)) continue;
      const auto [known, is_new] = timeline.classes.try_emplace(slice.name);
      if (is_new) known->second = (is_plain ? classify_op : classify_kernel)(timeline.names[slice.name], patterns);
      if (!is_plain && slice.kind != SliceKind::compute) continue;
      slice.kind = known->second.kind;
      slice.is_fused = known->second.is_fused;
    }
  }
}

}  // namespace fusesim
