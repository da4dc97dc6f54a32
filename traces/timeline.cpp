#include "fusesim/traces/timeline.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

namespace fusesim {
namespace {

constexpr char after_key = '\x1f';
constexpr char after_value = '\x1e';

/// Calls `visit(key, value)` until it returns true.
template <typename Visit>
void scan_entry(std::string_view entry, const Visit& visit) {
  while (!entry.empty()) {
    const size_t key_end = entry.find(after_key);
    const size_t value_end = entry.find(after_value, key_end);
    if (value_end == std::string_view::npos ||
        visit(entry.substr(0, key_end), entry.substr(key_end + 1, value_end - key_end - 1)))
      return;
    entry.remove_prefix(value_end + 1);
  }
}

}  // namespace

Names::Names(const Names& other) {
  for (const std::string& name : other.names_) add(name);
}

Names& Names::operator=(Names other) {
  names_.swap(other.names_);
  numbers_.swap(other.numbers_);
  return *this;
}

uint32_t Names::add(std::string_view name) {
  if (const auto known = numbers_.find(name); known != numbers_.end()) return known->second;
  const auto number = static_cast<uint32_t>(names_.size());
  numbers_.emplace(names_.emplace_back(name), number);
  return number;
}

void Details::put(std::string_view key, std::string_view value) {
  text_.append(key).append(1, after_key).append(value).append(1, after_value);
}

uint32_t Details::finish_entry() {
  if (entry_ > std::numeric_limits<uint32_t>::max()) drop_entry();
  if (text_.size() == entry_) return 0;
  text_ += '\0';
  return static_cast<uint32_t>(std::exchange(entry_, text_.size()));
}

std::string_view Details::value(uint32_t entry, std::string_view key) const {
  std::string_view found;
  scan_entry(&text_[entry], [&](std::string_view each, std::string_view value) {
    if (each == key) found = value;
    return each == key;
  });
  return found;
}

int64_t Details::number(uint32_t entry, std::string_view key, int64_t otherwise) const {
  const std::string_view text = value(entry, key);
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

std::vector<std::pair<std::string_view, std::string_view>> Details::all(uint32_t entry) const {
  std::vector<std::pair<std::string_view, std::string_view>> pairs;
  scan_entry(&text_[entry], [&](std::string_view key, std::string_view value) {
    pairs.emplace_back(key, value);
    return false;
  });
  return pairs;
}

uint32_t Timeline::add_transfer(int64_t bytes, int from, int to, Range group, int stride) {
  details.put("bytes", std::to_string(bytes));
  details.put("from", std::to_string(from));
  details.put("to", std::to_string(to));
  if (!group.empty()) {
    details.put("group start", std::to_string(group.begin));
    details.put("group size", std::to_string(group.size()));
    if (stride > 1) details.put("group stride", std::to_string(stride));
  }
  return details.finish_entry();
}

uint32_t Timeline::add_exchange(int from, const std::vector<std::pair<int, int64_t>>& bytes_to) {
  int64_t total = 0;
  std::string list;
  for (const auto& [to, bytes] : bytes_to) {
    total += bytes;
    if (!list.empty()) list += ' ';
    list.append(std::to_string(to)).append(":").append(std::to_string(bytes));
  }
  details.put("bytes", std::to_string(total));
  details.put("from", std::to_string(from));
  details.put("bytes to each", list);
  return details.finish_entry();
}

void nest(Track& track) {
  constexpr size_t most_depths = 250;
  std::vector<Slice>& slices = track.slices;
  std::ranges::stable_sort(slices, {}, [](const Slice& slice) { return std::pair(slice.start_ns, -slice.end_ns); });
  std::vector<int32_t> last_at_depth;
  for (int32_t index = 0; index < std::ssize(slices); ++index) {
    Slice& slice = slices[index];
    const auto is_free = [&](size_t depth) { return slices[last_at_depth[depth]].end_ns <= slice.start_ns; };
    while (!last_at_depth.empty() && is_free(last_at_depth.size() - 1)) last_at_depth.pop_back();
    size_t depth = last_at_depth.size();
    while (depth > 0 && (is_free(depth - 1) || slices[last_at_depth[depth - 1]].end_ns < slice.end_ns)) --depth;
    slice.parent = depth > 0 ? last_at_depth[depth - 1] : no_slice;
    // Kernels of one stream can overlap without one enclosing the other.
    while (depth < last_at_depth.size() && !is_free(depth)) ++depth;
    depth = std::min(depth, most_depths);
    slice.depth = static_cast<uint8_t>(depth);
    last_at_depth.resize(std::max(last_at_depth.size(), depth + 1));
    last_at_depth[depth] = index;
  }
}

int32_t slice_at(const Track& track, int64_t time_ns) {
  const auto after = std::ranges::upper_bound(track.slices, time_ns, {}, &Slice::start_ns);
  auto index = static_cast<int32_t>(after - track.slices.begin()) - 1;
  while (index != no_slice && track.slices[index].end_ns < time_ns) index = track.slices[index].parent;
  return index;
}

}  // namespace fusesim
