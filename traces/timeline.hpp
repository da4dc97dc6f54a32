#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "fusesim/base/range.hpp"

namespace fusesim {

/// `memory` is a device's copy or memset, and an `annotation` only describes other slices.
enum class SliceKind : uint8_t { compute, communication, wait, host, memory, annotation };

inline constexpr std::array slice_kind_names{"compute", "communication", "wait", "host", "memory", "annotation"};

/// Whether such a slice is work of a device.
constexpr bool is_work(SliceKind kind) { return kind <= SliceKind::communication || kind == SliceKind::memory; }

inline constexpr int32_t no_slice = -1;

struct Slice {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  SliceKind kind = SliceKind::compute;
  uint32_t name = 0;          ///< An index into the timeline's `names`.
  uint32_t details = 0;       ///< An entry of the timeline's `details`.
  int32_t parent = no_slice;  ///< The enclosing slice on the same track.
  uint8_t depth = 0;          ///< Slices of one depth never overlap.
  bool is_fused = false;      ///< Whether the kernel both computes and communicates.

  Range time() const { return {start_ns, end_ns}; }
  int64_t duration_ns() const { return end_ns - start_ns; }
};

/// A stream, an engine or a thread. Its slices are in order of their start.
struct Track {
  std::string name;
  std::vector<Slice> slices;
  bool on_device = true;
};

/// A value that holds from each sample to the next.
struct Counter {
  std::string name;
  std::vector<std::pair<int64_t, double>> samples;
};

/// What the table of kernel names says about one name. A string is empty where the table says nothing.
struct KernelClass {
  SliceKind kind = SliceKind::compute;
  bool is_fused = false;
  bool host_waits = false;  ///< Whether the host polls for the kernel's result.
  std::string collective;
  std::string library;
  std::string algorithm;
  std::string computes;
  std::string bound;
};

/// Ranks of the whole job, in their order within a group.
using RankGroup = std::vector<int>;

struct RankTimeline {
  int rank = 0;
  std::string name;
  std::vector<Track> tracks;
  std::vector<Counter> counters;
  std::map<std::string, RankGroup> groups;  ///< The rank's process groups by name, if a profile lists them.
};

/// Positions in a timeline's vectors.
struct SliceId {
  int32_t rank = 0;
  int32_t track = 0;
  int32_t slice = 0;

  auto operator<=>(const SliceId&) const = default;
};

/// A dependency between slices, besides the order of their track.
struct Link {
  enum class Kind : uint8_t {
    launch,    ///< `to` starts after the host's call `from`.
    wait,      ///< `to` starts after `from` has ended.
    inferred,  ///< A `wait` that was inferred from times alone.
    release,   ///< `to` is a wait, which `from` ends.
    peer,      ///< `to` is a collective, which cannot finish before `from` has begun on another rank.
  };

  SliceId from;
  SliceId to;
  Kind kind = Kind::wait;
};

inline constexpr std::array link_kind_names{"launch", "wait", "inferred", "release", "peer"};

/// A table of interned names.
class Names {
 public:
  Names() = default;
  Names(const Names& other);
  Names(Names&&) = default;  // NOLINT(performance-noexcept-move-constructor): a deque's may allocate.
  Names& operator=(Names other);
  ~Names() = default;

  uint32_t add(std::string_view name);
  const std::string& operator[](uint32_t number) const { return names_[number]; }
  size_t size() const { return names_.size(); }

 private:
  std::deque<std::string> names_;
  std::unordered_map<std::string_view, uint32_t> numbers_;
};

/// The keys and values of all slices, packed into one text. Entry 0 is empty.
class Details {
 public:
  /// Adds to the entry that is being written.
  void put(std::string_view key, std::string_view value);
  uint32_t finish_entry();
  void drop_entry() { text_.resize(entry_); }

  /// The value of a key; "" if the entry has no such key.
  std::string_view value(uint32_t entry, std::string_view key) const;
  /// The value of a key as an integer; `otherwise` if it is missing or not a number.
  int64_t number(uint32_t entry, std::string_view key, int64_t otherwise) const;
  std::vector<std::pair<std::string_view, std::string_view>> all(uint32_t entry) const;

 private:
  std::string text_ = std::string(1, '\0');
  size_t entry_ = 1;
};

struct Timeline {
  std::string title;
  std::vector<RankTimeline> ranks;
  Names names;
  Details details;
  std::vector<Link> links;
  bool is_own = false;  ///< Whether fusesim simulated or ran this timeline.
  int world_size = 0;   ///< The ranks of the whole job, if the trace says.
  std::string device;   ///< The device's model, if the trace says. Several are joined by " and ".
  double device_bytes = 0;
  int ranks_per_node = 0;
  bool title_may_name_a_host = false;
  std::unordered_map<uint32_t, KernelClass> classes;  ///< The class of each kernel name in a profile.
  std::map<std::string, std::string> simulation;      ///< The machine and the query of a simulated run.

  /// The title for output that gets shared, which must not name a host.
  std::string shareable_title() const { return title_may_name_a_host ? "a profile" : title; }

  const Track& track_of(SliceId id) const { return ranks[id.rank].tracks[id.track]; }
  const Slice& operator[](SliceId id) const { return track_of(id).slices[id.slice]; }

  /// Calls `visit(id, slice)` for each slice of the rank at this position.
  template <typename Visit>
  void for_each_slice(int rank, const Visit& visit) const {
    for (int32_t track = 0; track < std::ssize(ranks[rank].tracks); ++track) {
      const std::vector<Slice>& slices = ranks[rank].tracks[track].slices;
      for (int32_t slice = 0; slice < std::ssize(slices); ++slice) visit(SliceId{rank, track, slice}, slices[slice]);
    }
  }

  /// Adds the details of a transfer. A rank of -1 stands for the whole group, and an empty group for all ranks.
  uint32_t add_transfer(int64_t bytes, int from, int to, Range group = {}, int stride = 1);
  /// Adds the details of a send to many ranks at once.
  uint32_t add_exchange(int from, const std::vector<std::pair<int, int64_t>>& bytes_to);
};

/// Sorts a track's slices, and gives each its parent and depth.
void nest(Track& track);

/// The innermost slice that holds this moment; no_slice if there is none.
int32_t slice_at(const Track& track, int64_t time_ns);

}  // namespace fusesim
