#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/study/inverse.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;

std::vector<std::string> texts_of(const Json& values) {
  std::vector<std::string> texts;
  for (const Json& value : values.is_array() ? values : Json::array({values})) texts.push_back(flag_text(value));
  return texts;
}

class StudyReader {
 public:
  explicit StudyReader(const std::string& path) : folder_(fs::path(path).parent_path()) {}

  Study read(const Json& file) const {
    require_format(file, "fusesim-study", 1);
    const Json document = with_known_keys(
        file, {"format", "version", "title", "description", "op", "flags", "set", "variants", "weak", "least", "goal"});
    if (!document.contains("op")) fail(R"(it needs an "op", as in "op": "ag-gemm")");
    Study study(flag_text(document.at("op")));
    study.title = flag_text(document.value("title", Json("")));
    // The list of schedules may name the users' own, so those come first.
    for_each_flag(document, [&](const std::string& name, const std::vector<std::string>& texts) {
      if (canonical_name(name) == "own") study.give(name, texts);
    });
    for_each_flag(document,
                  [&](const std::string& name, const std::vector<std::string>& texts) { study.give(name, texts); });
    if (document.contains("variants"))
      at_place("variants", [&] { study.give_variants(variants_of(document.at("variants"))); });
    if (document.contains("weak")) at_place("weak", [&] { study.scale_weakly(texts_of(document.at("weak"))); });
    if (document.contains("least")) {
      study.least = parse_inverse_question(*study.op, flag_text(document.at("least")),
                                           flag_text(document.value("goal", Json("pays"))));
    } else if (document.contains("goal")) {
      fail(R"("goal": name what to search with "least")");
    }
    return study;
  }

 private:
  /// Visits the flags under "flags", and the keys under "set".
  template <typename Visit>
  void for_each_flag(const Json& object, const Visit& visit) const {
    for (const char* group : {"flags", "set"}) {
      const Json members = object.value(group, Json::object());
      if (!members.is_object()) fail(R"("{}" must be an object)", group);
      for (const auto& member : members.items()) {
        const std::string name =
            member.key().substr(std::min(member.key().find_first_not_of('-'), member.key().size()));
        std::vector<std::string> texts = at_place(printable(name), [&] { return texts_of(member.value()); });
        for (std::string& text : texts) text = beside_the_study(canonical_name(name), text);
        visit(name, texts);
      }
    }
  }

  std::string beside_the_study(const std::string& flag, const std::string& text) const {
    if (!query_flag(flag).names_an_input()) return text;
    std::vector<std::string> names = split(text, ",");
    std::error_code ignored;
    for (std::string& name : names) {
      if (fs::is_regular_file(folder_ / name, ignored)) name = folder_ / name;
    }
    return join(names, ",");
  }

  std::vector<StudyAxis::Value> variants_of(const Json& list) const {
    std::vector<StudyAxis::Value> variants;
    for (const Json& entry : list) {
      const Json variant = with_known_keys(entry, {"name", "flags", "set"});
      if (!variant.contains("name")) fail(R"(each needs a "name")");
      Flags flags;
      for_each_flag(variant, [&](const std::string& name, const std::vector<std::string>& texts) {
        if (texts.size() != 1) fail("{}: a variant gives it one value", printable(name));
        if (!is_a_key(name)) {
          flags[canonical_name(name)] = texts.front();
        } else {
          flags["set"] += fmt::format("{}{}={}", flags["set"].empty() ? "" : " ", name, texts.front());
        }
      });
      variants.push_back({printable(flag_text(variant.at("name"))), std::move(flags)});
    }
    return variants;
  }

  fs::path folder_;
};

}  // namespace

Study read_study(const std::string& path) {
  const std::string text = read_text_file(path, largest_file);
  std::optional<Study> study;
  at_place(path, [&] { read_json(text, [&](const Json& document) { study = StudyReader(path).read(document); }); });
  return std::move(*study);
}

}  // namespace fusesim
