#include <charconv>
#include <functional>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/json_scanner.hpp"
#include "fusesim/traces/read/rocprof.hpp"

// Reads rocprofv3's results.json. Its records name kernels and calls by numbers, whose tables may come later.

namespace fusesim {
namespace {

constexpr std::string_view rocprof_key = "rocprofiler-sdk-tool";

/// Walks a document of any size, and holds one small object at a time.
class JsonWalker {
 public:
  explicit JsonWalker(JsonScanner& json) : json_(json) {}

  /// Calls `read` for each member, whose value it must consume. Skips a value that is not an object.
  void for_each_member(const std::function<void(const std::string& key)>& read) {
    if (!take('{')) return skip();
    for (std::string key; json_.whole([&] { return next_key(key); });) read(key);
  }

  /// A lone object counts as a list of one.
  void for_each_item(const std::function<void()>& read) {
    if (!take('[')) return peek() == '{' ? read() : skip();
    while (!take(']')) {
      if (!take(',')) peek() == '{' ? read() : skip_item();
    }
  }

  /// Loads the fields of each object in a list, and calls `read` for it.
  void for_each_record(const std::function<void()>& read) {
    for_each_item([&] {
      load();
      read();
    });
  }

  void load() {
    json_.whole([&] {
      constexpr size_t most_kept_keys = 64;
      if (fields_.size() > most_kept_keys) fields_.clear();
      for (auto& [key, value] : fields_) value.clear();
      json_.expect('{');
      flatten("");
    });
  }

  void skip() {
    constexpr int deepest = 32;
    if (++depth_ > deepest) throw JsonScanner::Malformed{};
    if (peek() == '{') {
      for_each_member([&](const std::string& /*unused*/) { skip(); });
    } else if (peek() == '[') {
      for_each_item([&] { skip(); });
    } else {
      json_.whole([&] { json_.value(scratch_); });
    }
    --depth_;
  }

  /// A field of the loaded object. The keys of nested objects are joined with '.'.
  std::string_view text(std::string_view key) const {
    const auto found = fields_.find(key);
    return found == fields_.end() ? std::string_view() : found->second;
  }

  int64_t number(std::string_view key, int64_t otherwise = -1) const {
    const std::string_view digits = text(key);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return error == std::errc() && end == digits.data() + digits.size() && value >= 0 ? value : otherwise;
  }

  /// Most ids are objects that hold only a handle.
  int64_t handle(const std::string& key, int64_t otherwise = -1) const {
    return number(key + ".handle", number(key, otherwise));
  }

 private:
  char peek() {
    return json_.whole([&] { return json_.peek(); });
  }
  bool take(char letter) {
    return json_.whole([&] { return json_.take(letter); });
  }

  bool next_key(std::string& key) {
    std::string_view view;
    const bool is_there = json_.next_key(view);
    key = view;
    return is_there;
  }

  void skip_item() {
    if (peek() == '[') return skip();
    json_.whole([&] { json_.skip_scalar_item(); });
  }

  void flatten(const std::string& before) {
    constexpr size_t longest_path = 100;
    for (std::string_view key; json_.next_key(key);) {
      const std::string path = before + std::string(key);
      if (path.size() < longest_path && json_.take('{')) {
        flatten(path + ".");
      } else {
        fields_[path] = json_.value(scratch_);
      }
    }
  }

  JsonScanner& json_;
  std::map<std::string, std::string, std::less<>> fields_;
  std::string scratch_;
  int depth_ = 0;
};

/// Reads one entry of the document's list.
class RocprofReader {
 public:
  RocprofReader(JsonWalker& walker, Timeline& timeline) : json_(walker), timeline_(timeline) {}

  void read() {
    json_.for_each_member([&](const std::string& key) {
      if (key == "metadata") return json_.for_each_record([&] { take_metadata(); });
      if (key == "agents") return json_.for_each_record([&] { take_agent(); });
      if (key == "kernel_symbols") return json_.for_each_record([&] { take_symbol(); });
      if (key == "strings") return json_.for_each_member([&](const std::string& inner) { read_strings(inner); });
      if (key == "buffer_records") return json_.for_each_member([&](const std::string& inner) { read_records(inner); });
      json_.skip();
    });
  }

  /// Fails if a kernel has no name, since it could be a collective.
  RocprofProcess finish() && {
    for (size_t index = 0; index < kernel_ids_.size(); ++index) {
      const auto symbol = symbols_.find(kernel_ids_[index]);
      if (symbol == symbols_.end())
        fail("kernel_symbols has no name for the kernel_id {}; get the whole file", kernel_ids_[index]);
      process_.kernels[index].name = timeline_.names.add(symbol->second);
    }
    for (size_t index = 0; index < operations_of_calls_.size(); ++index)
      process_.calls[index].name =
          timeline_.names.add(name_of_call(operations_of_calls_[index], process_.calls[index]));
    return std::move(process_);
  }

 private:
  struct Operation {
    int64_t kind = -1;
    int64_t number = -1;
    bool is_marker = false;
  };

  void take_metadata() {
    process_.id = printable(json_.text("pid"));
    process_.host = json_.text("node.hostname");
  }

  void take_agent() {
    constexpr int64_t gpu = 2;
    const std::string_view number =
        json_.text(json_.number("logical_node_type_id") >= 0 ? "logical_node_type_id" : "gpu_index");
    process_.agents[json_.handle("id")] = {json_.number("type") == gpu, count_of_ranks_in(number).value_or(0),
                                           std::string(json_.text("product_name"))};
  }

  void take_symbol() {
    std::string_view name;
    // The formatted name may be cut down to its function.
    for (const std::string_view key : {"demangled_kernel_name", "formatted_kernel_name", "kernel_name"}) {
      if (name.empty()) name = json_.text(key);
    }
    for (const std::string_view ending : {" [clone .kd]", " (.kd)", ".kd"}) {
      if (name.ends_with(ending)) name.remove_suffix(ending.size());
    }
    // The list has an empty entry for each unused number.
    if (!name.empty()) symbols_[json_.number("kernel_id", symbols_read_)] = name;
    ++symbols_read_;
  }

  void read_strings(const std::string& key) {
    if (key == "buffer_records")
      return json_.for_each_record([&] { operations_.push_back(split(json_.text("operations"), "[]\",")); });
    if (key == "marker_api") return json_.for_each_record([&] { markers_[json_.number("key")] = json_.text("value"); });
    json_.skip();
  }

  void read_records(const std::string& key) {
    if (key == "kernel_dispatch") return json_.for_each_record([&] { take_kernel(); });
    if (key == "memory_copy") return json_.for_each_record([&] { take_copy(); });
    if (key == "hip_api" || key == "rccl_api" || key == "marker_api")
      return json_.for_each_record([&] { take_call(key == "marker_api"); });
    json_.skip();
  }

  RocprofRecord& add_to(std::vector<RocprofRecord>& records) const {
    constexpr size_t most_records = 100'000'000;
    if (records.size() == most_records) fail("it has more than {} records; profile fewer steps", most_records);
    return records.emplace_back(RocprofRecord{.time = {json_.number("start_timestamp"), json_.number("end_timestamp")},
                                              .correlation = json_.number("correlation_id.internal"),
                                              .stream = json_.handle("stream_id", 0)});
  }

  void take_kernel() {
    RocprofRecord& kernel = add_to(process_.kernels);
    kernel.agent = json_.handle("dispatch_info.agent_id");
    kernel.queue = json_.handle("dispatch_info.queue_id", 0);
    kernel_ids_.push_back(json_.number("dispatch_info.kernel_id"));
  }

  void take_copy() {
    RocprofRecord& copy = add_to(process_.copies);
    copy.agent = json_.handle("src_agent_id");
    copy.target = json_.handle("dst_agent_id");
    copy.bytes = json_.number("bytes", 0);
  }

  void take_call(bool is_marker) {
    add_to(process_.calls).queue = json_.number("thread_id", 0);
    operations_of_calls_.push_back({json_.number("kind"), json_.number("operation"), is_marker});
  }

  std::string name_of_call(const Operation& operation, const RocprofRecord& call) const {
    if (const auto marker = markers_.find(call.correlation); operation.is_marker && marker != markers_.end())
      return marker->second;
    const auto [kind, number, is_marker] = operation;
    if (kind < 0 || kind >= std::ssize(operations_) || number < 0 || number >= std::ssize(operations_[kind]))
      return "call";
    // RCCL's kernels all have one name, so their collective is known only by the call, which is named as PyTorch's ops
    // are.
    const std::string& name = operations_[kind][number];
    return name.starts_with("nccl") ? "rccl::" + name : name;
  }

  JsonWalker& json_;
  Timeline& timeline_;
  RocprofProcess process_;
  std::vector<int64_t> kernel_ids_;
  std::vector<Operation> operations_of_calls_;
  std::map<int64_t, std::string> symbols_;
  int64_t symbols_read_ = 0;
  std::vector<std::vector<std::string>> operations_;
  std::map<int64_t, std::string> markers_;
};

}  // namespace

bool is_rocprof_json(std::string_view start) {
  constexpr size_t enough = 256;
  return trim(start.substr(0, enough)).starts_with('{') &&
         start.substr(0, enough).find(rocprof_key) != std::string_view::npos;
}

std::vector<TraceFile> read_rocprof_json(JsonScanner& json, const std::string& path, Timeline& timeline,
                                         std::vector<std::string>& warnings) {
  JsonWalker walker(json);
  std::vector<RocprofReader> readers;
  const auto read_processes = [&](const std::string& key) {
    key == rocprof_key ? walker.for_each_item([&] { readers.emplace_back(walker, timeline).read(); }) : walker.skip();
  };
  std::string loss;
  try {
    // Files may have been joined with cat.
    while (json.next_letter() == '{') walker.for_each_member(read_processes);
  } catch (const JsonScanner::CutOff&) {
    loss = fmt::format("{}:{}: the file is cut off here", printable(path), json.line());
  } catch (const JsonScanner::Malformed&) {
    loss = fmt::format("{}:{}: the file is damaged from here on", printable(path), json.line());
  }
  std::vector<TraceFile> files;
  for (RocprofReader& reader : readers) {
    const RocprofProcess process = at_place(path, [&] { return std::move(reader).finish(); });
    if (auto file = trace_of_rocprof(process, path, timeline, warnings)) files.push_back(std::move(*file));
  }
  if (loss.empty()) return files;
  if (files.empty()) fail("{}, before its first kernel; get the whole file", loss);
  files.back().loss = warnings.emplace_back(loss);
  return files;
}

}  // namespace fusesim
