#include "fusesim/traces/read/events.hpp"

#include <charconv>
#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/json_scanner.hpp"
#include "fusesim/traces/read/nsight.hpp"
#include "fusesim/traces/read/profile_folders.hpp"
#include "fusesim/traces/read/rocprof.hpp"
#include "fusesim/traces/read/unread_formats.hpp"

namespace fusesim {
namespace {

constexpr int64_t most_events = 100'000'000;
constexpr size_t most_threads = 200'000;
constexpr int most_damaged_events = 1000;
constexpr size_t longest_detail = 1000;

/// Parses a time exactly. A double would resolve only 0.25 us of a time since 1970.
std::optional<int64_t> nanoseconds_of(std::string_view microseconds) {
  const char* const begin = std::to_address(microseconds.begin());
  const char* const end = begin + microseconds.size();
  int64_t whole = 0;
  const char* at = std::from_chars(begin, end, whole).ptr;
  if (at != begin && microseconds.front() != '-' && static_cast<double>(whole) < latest_ns / 1000) {
    int64_t tenths = 0;
    if (at != end && *at == '.') ++at;
    for (int64_t place = 1000; at != end && *at >= '0' && *at <= '9'; ++at, place /= 10) tenths += (*at - '0') * place;
    if (at == end && microseconds.size() < 40 && (whole > 0 || microseconds.front() == '0'))
      return 1000 * whole + (tenths + 5) / 10;
  }
  double value = 0;
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (error != std::errc() || stop != end || !(std::abs(value) < latest_ns / 1000)) return std::nullopt;
  return std::llround(1000 * value);
}

/// Returns nothing for a category that neither PyTorch's profiler nor fusesim writes.
std::optional<SliceKind> kind_of_category(const std::string& category) {
  using enum SliceKind;
  static const std::map<std::string, SliceKind, std::less<>> kinds{{"kernel", compute},
                                                                   {"compute", compute},
                                                                   {"communication", communication},
                                                                   {"wait", wait},
                                                                   {"host", host},
                                                                   {"memory", memory},
                                                                   {"annotation", annotation},
                                                                   {"gpu_memcpy", memory},
                                                                   {"gpu_memset", memory},
                                                                   {"memcpy", memory},
                                                                   {"memset", memory},
                                                                   {"cpu_op", host},
                                                                   {"operator", host},
                                                                   {"runtime", host},
                                                                   {"cuda_runtime", host},
                                                                   {"cuda_driver", host},
                                                                   {"user_annotation", host},
                                                                   {"python_function", host},
                                                                   {"cuda_sync", annotation},
                                                                   {"gpu_user_annotation", annotation}};
  const auto found = kinds.find(lower_case(category));
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

/// Returns nothing for flows that only repeat a correlation id, or that join an op to its gradient.
std::optional<Link::Kind> kind_of_flow(std::string_view category, std::string_view name) {
  if (category == "ac2g" || category == "async" || category == "async_cpu_to_gpu" || category == "fwdbwd")
    return std::nullopt;
  if (category == "async_npu" || category == "HostToDevice" || category == "async_task_queue")
    return Link::Kind::launch;
  const auto* const own = std::ranges::find(link_kind_names, name);
  return category == "dependency" && own != link_kind_names.end()
             ? static_cast<Link::Kind>(own - link_kind_names.begin())
             : Link::Kind::wait;
}

/// Whether a key is one of the profiler's internal counters, which would make up a third of all details.
bool is_bookkeeping(std::string_view key) {
  return key == "Ev Idx" || key == "External id" || key == "Record function id" || key == "Python id" ||
         key == "Python parent id" || key == "Fwd thread id" || key.ends_with("_raw");
}

/// Reads one trace from the scanner's current position.
class EventReader {
 public:
  EventReader(JsonScanner& json, const std::string& path, Timeline& timeline, std::vector<std::string>& warnings)
      : json_(json), timeline_(timeline), warnings_(warnings) {
    file_.path = path;
  }

  TraceFile read() {
    try {
      read_document();
    } catch (const JsonScanner::CutOff&) {
      stop_early("the file is cut off here");
    } catch (const JsonScanner::Malformed&) {
      stop_early("the file is damaged from here on");
    }
    if (damaged_ > 0)
      warn(first_damage_, fmt::format("an event is damaged here; {} in all were passed over", damaged_));
    if (timeless_ > 0)
      warn(first_timeless_, fmt::format("an event has no possible time here; {} in all were passed over", timeless_));
    close_open_slices();
    return std::move(file_);
  }

  bool reached_the_end() const { return reached_the_end_; }

 private:
  struct Event {
    std::string phase, category, name, process, thread, id;
    std::optional<int64_t> time, duration;
    std::optional<int> rank;
  };

  void warn(int64_t line, const std::string& text) {
    warnings_.push_back(fmt::format("{}:{}: {}", printable(file_.path), line, text));
  }

  void stop_early(const std::string& cause) {
    warn(json_.line(), cause);
    reached_the_end_ = false;
    if (!has_all_events_) file_.loss = warnings_.back();
  }

  void read_document() {
    if (json_.whole([&] { return json_.take('['); })) {
      is_bare_array_ = true;
      return read_array();
    }
    json_.whole([&] { json_.expect('{'); });
    for (std::string key; json_.whole([&] { return read_key(key); });) {
      if (key == "traceEvents") {
        json_.whole([&] { json_.expect('['); });
        read_array();
        has_all_events_ = true;
      } else {
        at_place(file_.path, [&] { json_.whole([&] { read_header(key, json_, file_); }); });
      }
    }
  }

  bool read_key(std::string& key) {
    std::string_view view;
    const bool is_there = json_.next_key(view);
    key = view;
    return is_there;
  }

  void read_array() {
    for (int64_t events = 0; events < most_events; ++events) {
      try {
        if (!json_.whole([&] { return read_event(); })) return;
        take_event();
      } catch (const JsonScanner::Malformed&) {
        if (damaged_++ == 0) first_damage_ = json_.line();
        if (damaged_ > most_damaged_events || !json_.find_next_object()) throw;
      }
    }
    fail("{}: it has more than {} events; profile fewer steps", file_.path, most_events);
  }

  /// Returns false at the end of the array.
  bool read_event() {
    timeline_.details.drop_entry();
    json_.take(',');
    if (json_.take(']')) return false;
    has_all_events_ = false;
    json_.expect('{');
    Event& event = event_;
    for (std::string* text : {&event.phase, &event.category, &event.name, &event.process, &event.thread, &event.id})
      text->clear();
    event.time = event.duration = std::nullopt;
    event.rank = std::nullopt;
    for (std::string_view key; json_.next_key(key);) {
      if (key == "traceEvents")
        fail("{}:{}: a second trace begins within the first; keep each in a file of its own", file_.path, json_.line());
      if (key == "args" && json_.take('{')) {
        read_args();
      } else {
        read_field(key, json_.value(scratch_));
      }
    }
    // The format lets a writer leave a bare array open.
    has_all_events_ = is_bare_array_;
    return true;
  }

  void read_field(std::string_view key, std::string_view value) {
    if (key == "ph") event_.phase = value;
    if (key == "cat") event_.category = value;
    if (key == "name") event_.name = value;
    if (key == "pid") event_.process = value;
    if (key == "tid") event_.thread = value;
    if (key == "id") event_.id = value;
    if (key == "ts") event_.time = nanoseconds_of(value);
    if (key == "dur") event_.duration = nanoseconds_of(value);
  }

  void read_args() {
    for (std::string_view key; json_.next_key(key);) {
      const std::string_view value = json_.value(scratch_);
      if (key == "rank") {
        event_.rank = count_of_ranks_in(value);
      } else if (!is_bookkeeping(key)) {
        timeline_.details.put(key, value.substr(0, longest_detail));
      }
    }
  }

  size_t thread_of_event() {
    const auto is_events_thread = [&](size_t index) {
      return file_.threads[index].id == event_.thread && file_.threads[index].process == event_.process;
    };
    if (last_thread_ < file_.threads.size() && is_events_thread(last_thread_)) return last_thread_;
    const auto [entry, is_new] = threads_.try_emplace({event_.process, event_.thread}, file_.threads.size());
    if (is_new) {
      if (file_.threads.size() == most_threads) fail("{}: it has more than {} threads", file_.path, most_threads);
      file_.threads.push_back({event_.process, event_.thread});
      file_.processes[event_.process];
    }
    return last_thread_ = entry->second;
  }

  void take_event() {
    const char phase = event_.phase.size() == 1 ? event_.phase.front() : '?';
    if (phase == 'M') return take_metadata();
    // The "Trace" category is the profiler's own span, not the program's work.
    if (std::string_view("XBECsf").find(phase) == std::string_view::npos || event_.category == "Trace") return;
    if (!event_.time || (phase == 'X' && event_.duration.value_or(-1) < 0)) {
      if (timeless_++ == 0) first_timeless_ = json_.line();
      return;
    }
    const int64_t time = *event_.time;
    if (phase == 'C') return take_counter(time);
    if (phase == 'E') return end_slice(time);
    if (phase == 'X' || phase == 'B') return begin_slice(time, phase == 'B');
    if (const auto kind = kind_of_flow(event_.category, event_.name)) {
      file_.flows.push_back({event_.category + " " + event_.id, thread_of_event(), time, *kind, phase == 's'});
    }
  }

  void take_metadata() {
    const auto text = [&](std::string_view key) {
      return std::string(trim(printable(timeline_.details.value(timeline_.details.finish_entry(), key))));
    };
    if (event_.name == "process_labels") file_.processes[event_.process].label = text("labels");
    if (event_.name != "process_name" && event_.name != "thread_name") return;
    const std::string name = text("name");
    TraceProcess& process = file_.processes[event_.process];
    (event_.name == "process_name" ? process.name : file_.threads[thread_of_event()].name) = name;
    if (event_.rank) process.rank = event_.rank;
  }

  void take_counter(int64_t time) {
    for (const auto& [key, text] : timeline_.details.all(timeline_.details.finish_entry())) {
      double value = 0;
      if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc() || !std::isfinite(value))
        continue;
      const std::string name = printable(key == "value" ? event_.name : fmt::format("{} ({})", event_.name, key));
      file_.processes[event_.process]
          .counters.try_emplace(name, Counter{name})
          .first->second.samples.emplace_back(time, value);
    }
  }

  void begin_slice(int64_t time, bool stays_open) {
    const auto [category, is_new] = categories_.try_emplace(event_.category);
    if (is_new) category->second = kind_of_category(event_.category);
    file_.has_known_categories |= category->second.has_value();
    const size_t thread = thread_of_event();
    std::vector<Slice>& slices = file_.threads[thread].slices;
    if (slices.empty() && event_.rank) file_.processes[event_.process].rank = event_.rank;
    if (stays_open) open_[thread].push_back(slices.size());
    slices.push_back({time, stays_open ? time : time + event_.duration.value_or(0),
                      category->second.value_or(SliceKind::host), timeline_.names.add(event_.name),
                      timeline_.details.finish_entry()});
    latest_ = std::max(latest_, slices.back().end_ns);
  }

  void end_slice(int64_t time) {
    const size_t thread = thread_of_event();
    std::vector<size_t>& open = open_[thread];
    if (open.empty()) return;
    Slice& slice = file_.threads[thread].slices[open.back()];
    slice.end_ns = std::max(time, slice.start_ns);
    latest_ = std::max(latest_, time);
    open.pop_back();
  }

  void close_open_slices() {
    size_t count = 0;
    for (const auto& [thread, open] : open_) {
      for (const size_t index : open) file_.threads[thread].slices[index].end_ns = latest_;
      count += open.size();
    }
    if (count > 0)
      warnings_.push_back(fmt::format("{}: {} slices never end, and are taken to last until the trace does",
                                      printable(file_.path), count));
  }

  JsonScanner& json_;
  Timeline& timeline_;
  std::vector<std::string>& warnings_;
  TraceFile file_;
  Event event_;
  std::string scratch_;
  std::map<std::pair<std::string, std::string>, size_t> threads_;
  size_t last_thread_ = 0;
  std::map<std::string, std::optional<SliceKind>> categories_;
  std::map<size_t, std::vector<size_t>> open_;
  int64_t latest_ = 0;
  bool is_bare_array_ = false;
  bool has_all_events_ = false;
  bool reached_the_end_ = true;
  int damaged_ = 0;
  int64_t first_damage_ = 0;
  int64_t timeless_ = 0;
  int64_t first_timeless_ = 0;
};

std::vector<TraceFile> read_chrome_traces(JsonScanner& json, const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings) {
  constexpr int most_traces = 10'000;
  std::vector<TraceFile> files;
  for (int traces = 1;; ++traces) {
    EventReader reader(json, path, timeline, warnings);
    TraceFile file = reader.read();
    const bool has_slices = std::ranges::any_of(file.threads, [](const auto& each) { return !each.slices.empty(); });
    if (has_slices || (!files.empty() && !file.loss.empty())) files.push_back(std::move(file));
    const std::optional<char> next = reader.reached_the_end() ? json.next_letter() : std::nullopt;
    if (!next || files.empty()) break;
    if (traces == most_traces) fail("{}: it holds more than {} traces", path, most_traces);
    if (*next == '{' || *next == '[') continue;
    warnings.push_back(fmt::format("{}:{}: what follows the trace's end is no trace", printable(path), json.line()));
    break;
  }
  if (!json.fault().empty()) warnings.push_back(fmt::format("{}: {}", printable(path), json.fault()));
  if (files.empty()) fail("{}: this is no Chrome trace, or one that ends before its first slice", path);
  return files;
}

}  // namespace

std::vector<TraceFile> read_events(const std::string& path, Timeline& timeline, std::vector<std::string>& warnings) {
  JsonScanner json(path);
  if (!json.next_letter())
    fail("{}: {}, so it is no Chrome trace", path, json.fault().empty() ? "it is empty" : json.fault());
  if (is_rocprof_json(json.ahead())) return read_rocprof_json(json, path, timeline, warnings);
  if (is_rocprof_table(json.ahead())) return read_rocprof_table(path, timeline, warnings);
  if (is_nsight_export(json.ahead())) return read_nsight_export(path, timeline, warnings);
  refuse_unread_format(path, json.ahead());
  std::vector<TraceFile> files = read_chrome_traces(json, path, timeline, warnings);
  if (files.size() == 1 && files.front().is_of_ascend()) read_ascend_metadata(path, files.front());
  return files;
}

}  // namespace fusesim
