#include "fusesim/sim/study/study.hpp"

#include <filesystem>
#include <set>

#include "fusesim/base/files.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/sim/study/values.hpp"

namespace fusesim {
namespace {

constexpr const char* variants_name = "variant";

/// Parses KEY=VALUES words. A word or list item without '=' continues the one before it.
std::vector<std::pair<std::string, std::string>> settings_in(const std::string& text, std::string_view flag = "set",
                                                             std::string_view example = "link.bandwidth=1x,2x") {
  std::vector<std::pair<std::string, std::string>> settings;
  for (const std::string& word : split(text, " \t")) {
    bool follows_comma = word.starts_with(',') || (!settings.empty() && settings.back().second.ends_with(','));
    for (const std::string& item : split(word, ",")) {
      if (const size_t equals = item.find('='); equals != std::string::npos) {
        settings.emplace_back(item.substr(0, equals), item.substr(equals + 1));
      } else if (settings.empty()) {
        fail("--{} {}: write KEY=VALUES, as in {}", flag, printable(item), example);
      } else {
        settings.back().second += (follows_comma ? "," : "") + item;
      }
      follows_comma = true;
    }
    if (word.ends_with(',') && !settings.empty()) settings.back().second += ',';
  }
  return settings;
}

/// The content of the file or system that a flag's value names; "" for any other value.
std::string content_of(const std::string& flag, const std::string& value, Catalog& catalog) {
  constexpr size_t largest_file = size_t{64} << 20U;
  std::error_code ignored;
  try {
    if (flag == "system") return to_json(*catalog.load(value));
    const bool is_a_file = query_flag(flag).names_an_input() && std::filesystem::exists(value, ignored);
    return is_a_file ? read_file(value, largest_file) : "";
  } catch (const Error& error) {
    return error.what();
  }
}

/// Curves and break-even points need sizes in order.
StudyAxis in_order(StudyAxis axis) {
  const auto size_of = [&](const StudyAxis::Value& value) { return magnitude_of(axis.name, value.label); };
  const bool mixes_factors = is_a_key(axis.name) && std::ranges::any_of(axis.values, [&](const auto& each) {
                               return is_a_factor(each.label) != is_a_factor(axis.values[0].label);
                             });
  if (!mixes_factors && !is_a_shape(axis.name) &&
      std::ranges::all_of(axis.values, [&](const auto& each) { return size_of(each).has_value(); }))
    std::ranges::stable_sort(axis.values, {}, size_of);
  return axis;
}

/// The values that several axes give such a flag are joined.
bool takes_many_words(const std::string& flag) { return flag == "set" || flag == "knob"; }

}  // namespace

std::vector<const ScheduleKind*> ScheduleScope::kinds_for(const Query& query) const {
  std::vector<const ScheduleKind*> kinds = schedules_to_compare(query);
  if (schedules.empty()) return kinds;
  kinds.resize(1);
  for (const ScheduleKind& kind : std::span(query.op->schedules).subspan(1)) {
    if (includes(&kind)) kinds.push_back(&kind);
  }
  return kinds;
}

Query ScheduleScope::applied_to(Query query) const {
  query.folds = folds;
  if (query.op->step_of) {
    if (schedules.size() == 1) query.schedule = schedules.front();
  } else if (const auto kinds = kinds_for(query); kinds.size() == 1) {
    query.schedule = kinds.front();
  }
  return query;
}

void Study::put(StudyAxis axis) {
  std::erase_if(axes_, [&](const StudyAxis& old) { return old.name == axis.name; });
  axes_.push_back(std::move(axis));
  // Sizes vary fastest, so that the rows of one curve follow each other. Keys keep their order, in which they apply.
  std::ranges::stable_sort(axes_, {}, [&](const StudyAxis& each) {
    return each.name == "system"                          ? 0
           : each.name == variants_name                   ? 1
           : std::ranges::count(op->sizes, each.name) > 0 ? 3
                                                          : 2;
  });
}

/// The users' schedules are no axis: each is one more row at every point.
void Study::give_own(const std::string& list) {
  own_ = find_own_kinds(list);
  const std::shared_ptr<const Op> before = std::exchange(own_op_, op_with(*op, own_));
  op = own_op_ ? own_op_.get() : &find_op(op->name);
  for (const ScheduleKind*& kind : schedules) kind = &find_schedule(*op, kind->name);
  put({"own", {{list, {{"own", list}}}}});
}

void Study::give_knobs(const std::string& words) {
  for (const auto& [name, values] : settings_in(words, "knob", "chunks=1,2,4")) {
    const std::string knob = canonical_name(name);
    StudyAxis axis{"knob_" + knob};
    for (const std::string& value :
         at_place("--knob " + printable(knob), [&, &text = values] { return expand_values(axis.name, text); }))
      axis.values.push_back({value, {{"knob", fmt::format("{}={}", knob, value)}}});
    put(in_order(std::move(axis)));
  }
}

void Study::give(const std::string& flag_or_key, const std::vector<std::string>& texts) {
  const bool is_key = is_a_key(flag_or_key);
  const std::string name =
      is_key ? at_place("--set", [&] { return find_figure(flag_or_key).key; }) : canonical_name(flag_or_key);
  if (name == "set") {
    for (const auto& [key, values] : settings_in(join(texts, " ")))
      give(at_place("--set", [&, &text = key] { return find_figure(text).key; }), {values});
    return;
  }
  if (!is_key) refuse_foreign_flags(*op, {{name, ""}});
  if (name == "own") return at_place("--own", [&] { give_own(join(texts, ",")); });
  if (name == "knob") return give_knobs(join(texts, " "));
  StudyAxis axis{name};
  if (name == "schedule") schedules.clear();
  for (const std::string& text : texts) {
    for (const std::string& value :
         at_place((is_key ? "--set " : "--") + name, [&] { return expand_values(name, text); })) {
      if (name == "schedule") schedules.push_back(at_place("--schedule", [&] { return &find_schedule(*op, value); }));
      axis.values.push_back(
          {value,
           {is_key ? Flags::value_type("set", fmt::format("{}={}", name, value)) : Flags::value_type(name, value)}});
    }
  }
  if (axis.values.empty()) fail("{}: it has no value", name);
  if (name != "schedule") put(in_order(std::move(axis)));
}

void Study::replace(const Flags& flags) {
  for (StudyAxis& axis : axes_) {
    for (StudyAxis::Value& variant : axis.values) {
      for (const auto& [name, text] : variant.flags) {
        if (axis.name == variants_name && !takes_many_words(name) && flags.contains(name))
          fail("--{}: the study's variant '{}' gives this; change it there", name, variant.label);
      }
    }
  }
  for (const auto& [name, text] : flags) give(name, {text});
}

void Study::give_variants(std::vector<StudyAxis::Value> variants) {
  if (variants.empty()) fail("there are none");
  for (const StudyAxis::Value& variant : variants) {
    refuse_foreign_flags(*op, variant.flags);
    if (variant.flags.contains("schedule")) fail("a variant cannot choose the schedule; list schedules under flags");
    if (variant.flags.contains("own")) fail("a variant cannot add schedules; give own under flags");
  }
  put({variants_name, std::move(variants)});
}

void Study::scale_weakly(const std::vector<std::string>& sizes) {
  weak_.clear();
  for (const std::string& size : sizes) weak_.push_back(op->sizes[index_of_name("size", size, op->sizes)]);
}

void Study::ask(InverseQuestion question) {
  const auto axis = std::ranges::find(axes_, question.knob, &StudyAxis::name);
  // A key's one value says where the search starts.
  if (axis != axes_.end() && (!is_a_key(question.knob) || axis->values.size() > 1))
    fail("--least {0}: each point searches for it, so leave the values of {0} out", question.knob);
  least = std::move(question);
}

size_t Study::points() const {
  double count = 1;
  for (const StudyAxis& axis : axes_) count *= static_cast<double>(axis.values.size());
  if (count > most_points)
    fail("this sweep has {:.0f} points, and the limit is {}; take larger steps, or cut it into several", count,
         most_points);
  return static_cast<size_t>(count);
}

std::vector<const StudyAxis*> Study::varied() const {
  std::vector<const StudyAxis*> axes;
  for (const StudyAxis& axis : axes_) {
    if (axis.values.size() > 1) axes.push_back(&axis);
  }
  return axes;
}

size_t Study::stride_of(const StudyAxis& axis) const {
  size_t stride = 1;
  for (const StudyAxis* later = &axes_.back(); later != &axis; --later) stride *= later->values.size();
  return stride;
}

size_t Study::place_on(const StudyAxis& axis, size_t point) const {
  return point / stride_of(axis) % axis.values.size();
}

Flags Study::given_at(size_t point) const {
  Flags flags;
  for (const StudyAxis& axis : axes_) {
    for (const auto& [name, value] : axis.values[place_on(axis, point)].flags) {
      std::string& text = flags[name];
      text = takes_many_words(name) && !text.empty() ? fmt::format("{} {}", text, value) : value;
    }
  }
  return flags;
}

Flags Study::flags_at(size_t point, Catalog& catalog) const {
  Flags flags = given_at(point);
  if (weak_.empty()) return flags;
  const int64_t ranks = flags.contains("ranks") ? *parse_count(flags, "ranks", 1, most_ranks)
                                                : parse_query(op->name, flags, catalog).placement.ranks;
  for (const std::string& size : weak_) {
    const auto own =
        parse_flag(flags, size, [](const std::string& text) { return parse_bytes(text, int64_t{1} << 40); });
    if (own) flags[size] = std::to_string(*own * ranks);
  }
  return flags;
}

std::vector<std::string> Study::flag_names() const {
  std::set<std::string> given;
  for (const StudyAxis& axis : axes_) {
    for (const StudyAxis::Value& value : axis.values) {
      for (const auto& [name, text] : value.flags) given.insert(name);
    }
  }
  std::vector<std::string> names;
  for (const std::string& flag : flags_of(*op)) {
    if (given.contains(flag)) names.push_back(flag);
  }
  return names;
}

bool Study::can_resume() const {
  return std::ranges::none_of(own_, [](const auto& kind) { return kind->digest.empty(); });
}

std::string Study::fingerprint() const {
  Digest digest;
  Catalog catalog;
  digest.add(fmt::format("{} {} {}", op->name, folds, join(weak_)));
  if (least) digest.add(fmt::format("{} {} {}", least->knob, static_cast<int>(least->goal.kind), least->goal.value));
  for (const ScheduleKind* kind : schedules) digest.add(kind->name);
  for (const auto& kind : own_) digest.add(kind->digest);
  for (const StudyAxis& axis : axes_) {
    for (const StudyAxis::Value& value : axis.values) {
      for (const auto& [name, text] : value.flags) {
        digest.add(name);
        digest.add(text);
        digest.add(content_of(name, text, catalog));
      }
    }
  }
  return digest.text();
}

}  // namespace fusesim
