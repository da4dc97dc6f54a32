#include "fusesim/models/own/schedule_file.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/models/own/step_form.hpp"

namespace fusesim {
namespace {

constexpr size_t largest_schedule_file = size_t{64} << 20U;
constexpr const char* schedule_format = "fusesim-schedule";
constexpr int64_t largest_count = std::numeric_limits<int>::max();

/// A key of a step, and the member that it is read into and written from.
struct FileKey {
  std::string key;
  std::variant<int*, bool*, std::string*, own::Box*, std::vector<own::Box>*, std::vector<own::Product>*, Group*,
               Portion*, std::vector<int>*>
      member;
  bool is_optional = false;
};

using FileKeys = std::vector<FileKey>;

template <typename Work>
FileKeys fields_of(Work& work) {
  FileKeys fields;
  for_each_field(work, [&](const auto& field, auto& member) {
    fields.push_back({field.key, &member, field.is_optional});
  });
  return fields;
}

FileKeys fields_of_step(own::Step& step) {
  FileKeys fields = std::visit([](auto& work) { return fields_of(work); }, step.work);
  std::ranges::move(fields_of(step), std::back_inserter(fields));
  return fields;
}

void read_fields(const Json& object, const FileKeys& fields);
Json write_fields(const FileKeys& fields, Json object);

struct ReadMember {
  const Json& value;

  void operator()(int* number) const {
    *number = static_cast<int>(parse_integer(flag_text(value), -largest_count, largest_count));
  }
  void operator()(bool* truth) const { *truth = parse_truth(flag_text(value)); }
  void operator()(std::string* text) const { *text = flag_text(value); }
  void operator()(own::Product* product) const { read_fields(value, fields_of(*product)); }

  void operator()(own::Box* box) const {
    const std::string text = flag_text(value);
    const std::vector<std::string> parts = split(text, "[:,]");
    if (parts.size() != 5) fail("'{:.80}' is no box, such as inbox[0:128, 0:4096]", printable(text));
    const auto at = [&](size_t index) { return parse_integer(parts[index], 0, largest_count); };
    *box = {parts[0], {at(1), at(2)}, {at(3), at(4)}};
  }

  void operator()(Portion* portion) const {
    const std::string text = flag_text(value);
    const std::vector<std::string> parts = split(text, ":/");
    if (parts.size() < 2 || parts.size() > 3 || text.find('/') == std::string::npos)
      fail("'{:.80}' is no portion, such as 2/4 or 1:3/4", printable(text));
    const int64_t all = parse_integer(parts.back(), 1, largest_count);
    const int64_t first = parse_integer(parts[0], 0, all - 1);
    const int64_t end = parts.size() == 3 ? parse_integer(parts[1], first + 1, all) : first + 1;
    *portion = {static_cast<int>(first), static_cast<int>(all), static_cast<int>(end - first)};
  }

  void operator()(Group* group) const {
    const std::string text = flag_text(value);
    const std::vector<std::string> parts = split(text, ":");
    if (parts.size() != 2 && parts.size() != 3)
      fail("'{:.80}' is no range of ranks, such as 8:16 or 1:16:8", printable(text));
    const int64_t first = parse_integer(parts[0], 0, most_ranks);
    const int64_t end = parse_integer(parts[1], first + 1, most_ranks + 1);
    const int64_t stride = parts.size() == 3 ? parse_integer(parts[2], 1, most_ranks) : 1;
    *group = {static_cast<int>(first), static_cast<int>(divide_up(end - first, stride)), static_cast<int>(stride)};
  }

  template <typename Item>
  void operator()(std::vector<Item>* items) const {
    if (!value.is_array()) fail("it must be a list");
    for (const Json& item : value) ReadMember{item}(&items->emplace_back());
  }
};

struct WriteMember {
  Json operator()(auto* plain) const { return *plain; }
  Json operator()(own::Box* box) const { return text_of(*box); }
  Json operator()(Portion* portion) const { return *portion == Portion{} ? "" : text_of(*portion); }
  Json operator()(Group* group) const { return group->empty() ? "" : text_of(*group); }
  Json operator()(own::Product* product) const { return write_fields(fields_of(*product), Json::object()); }

  template <typename Item>
  Json operator()(std::vector<Item>* items) const {
    Json list = Json::array();
    for (Item& item : *items) list.push_back((*this)(&item));
    return list;
  }
};

void read_fields(const Json& object, const FileKeys& fields) {
  std::vector<std::string> keys(fields.size());
  std::ranges::transform(fields, keys.begin(), &FileKey::key);
  const Json known = with_known_keys(object, keys);
  for (const FileKey& field : fields) {
    if (known.contains(field.key)) {
      at_place(field.key, [&] { std::visit(ReadMember{known[field.key]}, field.member); });
    } else if (!field.is_optional) {
      fail(R"("{}" is missing)", field.key);
    }
  }
}

Json write_fields(const FileKeys& fields, Json object) {
  for (const FileKey& field : fields) {
    Json value = std::visit(WriteMember{}, field.member);
    if (!field.is_optional || (value != 0 && value != false && value != Json("") && value != Json::array()))
      object[field.key] = std::move(value);
  }
  return object;
}

template <size_t... Kinds>
own::Work blank_work(size_t kind, std::index_sequence<Kinds...> /*unused*/) {
  return std::array{own::Work(std::in_place_index<Kinds>)...}.at(kind);
}

own::Step step_of(const Json& object) {
  std::string kind;
  for (const auto& member : object.items()) {
    if (lower_case(member.key()) == "do") kind = flag_text(member.value());
  }
  if (kind.empty()) fail(R"(a step is an object whose "do" is one of {})", join(step_names()));
  own::Step step{blank_work(index_of_name("step", kind, step_names()),
                            std::make_index_sequence<std::variant_size_v<own::Work>>())};
  FileKeys fields = fields_of_step(step);
  fields.push_back({"do", &kind});
  read_fields(object, fields);
  return step;
}

void read_scratch(const Json& entry, OwnSchedule& schedule) {
  std::string name;
  std::string dtype;
  int rows = 0;
  int columns = 0;
  read_fields(entry, {{"name", &name}, {"rows", &rows}, {"columns", &columns}, {"dtype", &dtype, true}});
  schedule.scratch(name, rows, columns, dtype.empty() ? std::nullopt : std::optional(parse_dtype(dtype)));
}

OwnSchedule schedule_of(const Json& file) {
  require_format(file, schedule_format, 1);
  const Json document =
      with_known_keys(file, {"format", "version", "name", "description", "op", "flags", "scratch", "programs"});
  for (const char* key : {"format", "version", "name", "op", "flags", "programs"}) {
    if (!document.contains(key)) fail(R"("{}" is missing)", key);
  }
  Flags flags;
  for (const auto& flag : document["flags"].items()) flags[canonical_name(flag.key())] = flag_text(flag.value());
  OwnSchedule schedule(flag_text(document["name"]), flag_text(document["op"]), flags);
  for (const Json& entry : document.value("scratch", Json::array()))
    at_place("scratch", [&] { read_scratch(entry, schedule); });
  const Json& programs = document["programs"];
  if (!programs.is_array() || std::ssize(programs) != schedule.ranks() ||
      !std::ranges::all_of(programs, &Json::is_array))
    fail(R"("programs" must hold a list of steps for each of the {} ranks)", schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Json& step : programs[rank]) {
      at_place(fmt::format("rank {}, step {}", rank, schedule.steps(rank).size()),
               [&] { schedule.add(rank, step_of(step)); });
    }
  }
  return schedule;
}

}  // namespace

own::Step parse_step(std::string_view json) {
  own::Step step;
  read_json(json, [&](const Json& object) { step = step_of(object); });
  return step;
}

OwnSchedule read_schedule(const std::string& path) {
  const std::string text = read_text_file(path, largest_schedule_file);
  std::optional<OwnSchedule> schedule;
  at_place(path, [&] { read_json(text, [&](const Json& document) { schedule = schedule_of(document); }); });
  return std::move(*schedule);
}

void write_schedule(const std::string& path, const OwnSchedule& schedule) {
  const auto line_of = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  Json scratch = Json::array();
  for (const Buffer& buffer : schedule.scratch())
    scratch.push_back(
        {{"name", buffer.name}, {"rows", buffer.rows}, {"columns", buffer.columns}, {"dtype", name_of(buffer.dtype)}});
  // The file has one step per line, so that people can read and compare it.
  std::vector<std::string> programs;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::vector<std::string> lines;
    for (own::Step step : schedule.steps(rank))
      lines.push_back(line_of(write_fields(fields_of_step(step), {{"do", step_names()[step.work.index()]}})));
    programs.push_back(fmt::format("  [{}]", join(lines, ",\n   ")));
  }
  write_file(path, fmt::format(R"({{"format": "{}", "version": 1, "name": "{}", "op": "{}",
 "flags": {},
 "scratch": {},
 "programs": [
{}]}}
)",
                               schedule_format, schedule.name(), schedule.op(), line_of(schedule.flags()),
                               line_of(scratch), join(programs, ",\n")));
}

bool names_schedule(const std::string& operand) {
  std::error_code ignored;
  if (std::ranges::count(all_ops(), operand, &Op::name) > 0 || !std::filesystem::is_regular_file(operand, ignored))
    return false;
  try {
    return lower_case(read_text_file(operand, largest_schedule_file)).find(fmt::format(R"("{}")", schedule_format)) !=
           std::string::npos;
  } catch (const Error&) {
    // The file may be a large trace. The reader that handles it next reports any error.
    return false;
  }
}

Query parse_op_or_schedule(const std::string& operand, const Flags& flags, Catalog& catalog) {
  return names_schedule(operand) ? read_schedule(operand).query(flags, catalog) : parse_query(operand, flags, catalog);
}

}  // namespace fusesim
