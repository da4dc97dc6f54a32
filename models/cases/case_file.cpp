#include "fusesim/models/cases/case_file.hpp"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;

constexpr std::array<std::pair<DType, int64_t>, 9> codes{{{DType::int8, 1},
                                                          {DType::int16, 2},
                                                          {DType::int32, 3},
                                                          {DType::int64, 4},
                                                          {DType::fp16, 6},
                                                          {DType::fp32, 7},
                                                          {DType::bf16, 8},
                                                          {DType::uint8, 11},
                                                          {DType::boolean, 15}}};

/// Files made from spreadsheets have numbers as text.
std::string text_of(const Json& value) {
  return value.is_null() ? "" : value.is_structured() ? value.dump() : std::string(trim(flag_text(value)));
}

std::string text_at(const Json& object, const char* key) { return object.contains(key) ? text_of(object.at(key)) : ""; }

int64_t count_at(const Json& object, const char* key, int64_t least = 1) {
  if (!object.contains(key)) fail("it has no \"{}\"", key);
  return at_place(key, [&] { return parse_integer(text_of(object.at(key)), least, largest_dimension); });
}

/// The shape as text, such as "8x16"; "" if the case does not use it.
std::string shape_at(const Json& object, const char* key) {
  std::vector<std::string> sizes;
  for (const Json& size : object.value(key, Json::array())) {
    if (!text_of(size).empty())
      sizes.push_back(
          at_place(key, [&] { return std::to_string(parse_integer(text_of(size), 1, largest_dimension)); }));
  }
  return join(sizes, "x");
}

DType dtype_at(const Json& object, const char* key) {
  const std::string text = text_at(object, key);
  const auto* const known =
      std::ranges::find_if(codes, [&](const auto& code) { return std::to_string(code.second) == text; });
  return known != codes.end() ? known->first : at_place(key, [&] { return parse_dtype(text); });
}

void take_sizes(const Json& object, std::initializer_list<std::pair<const char*, const char*>> flags_and_keys,
                Flags& flags) {
  for (const auto& [flag, key] : flags_and_keys) flags[flag] = std::to_string(count_at(object, key));
}

void read_range(const Json& range, DType dtype, TestCase& result) {
  const std::string least = lower_case(text_at(range, "min"));
  const std::map<std::string, double> fills{{"nan", std::nan("")}, {"inf", unlimited}, {"-inf", -unlimited}};
  if (fills.contains(least) && is_integer(dtype)) fail("{} has no {}", name_of(dtype), least);
  if (fills.contains(least)) result.fill = fills.at(least);
  if (!is_integer(dtype) || least.empty() || text_at(range, "max").empty()) return;
  const auto bound = [&](const char* key) {
    const Json& value = range.at(key);
    return value.is_number_integer() && value <= std::numeric_limits<int64_t>::max()
               ? value.get<int64_t>()
               : std::llround(std::clamp(parse_number(text_of(value)), -0x1p62, 0x1p62));
  };
  result.integers = {bound("min"), bound("max")};
  if (result.integers.empty()) fail("min must be less than max");
}

void read_collective(const Json& entry, const Json& tensor, TestCase& result) {
  const std::string shape = shape_at(tensor, "shape");
  const Tile size = at_place("shape", [&] { return parse_sides(shape, largest_dimension); });
  const std::string two_shot = lower_case(text_at(entry.at("params"), "use_two_shot"));
  if (!two_shot.empty() && parse_truth(two_shot)) result.choices["algorithm"] = "two-shot";
  if (result.op == "ar-add-ar") {
    result.flags.insert({{"tokens", std::to_string(size.rows)}, {"hidden", std::to_string(size.columns)}});
  } else {
    result.flags["shape"] = shape;
  }
  if (result.operation == "MultiCommGroupsOp") result.flags["groups"] = "2";
  if (result.op != "reduce-scatter" && !shape_at(entry, "view_shape").empty())
    result.flags["valid"] = shape_at(entry, "view_shape");
  if (result.op == "reduce-scatter" && size.rows % count_at(entry.at("params"), "world_size") != 0)
    fail("world_size must divide the {} rows", size.rows);
}

void read_moe(const Json& params, TestCase& result) {
  take_sizes(
      params,
      {{"tokens", "batch_size"}, {"hidden", "hidden_size"}, {"experts", "routed_expert_num"}, {"top-k", "top_k"}},
      result.flags);
  if (!text_at(params, "shared_expert_num").empty())
    result.flags["shared-ranks"] = std::to_string(count_at(params, "shared_expert_num", 0));
  result.choices = {{"dispatch", "low-latency"}};
  const std::string version = lower_case(text_at(params, "use_v2"));
  if (result.op == "moe-combine")
    result.choices["combine-version"] = !version.empty() && parse_truth(version) ? "2" : "1";
}

void read_attention(const Json& params, TestCase& result) {
  take_sizes(params,
             {{"batch", "batch_size"},
              {"seq", "seq_len"},
              {"heads", "num_heads"},
              {"lora-rank", "kv_lora_rank"},
              {"value-dim", "value_head_dim"},
              {"hidden", "output_hidden_size"}},
             result.flags);
  if (const int64_t tokens = count_at(params, "batch_size") * count_at(params, "seq_len");
      tokens % count_at(params, "world_size") != 0)
    fail(
        "world_size must divide batch_size x seq_len, {}, or PyPTO's layout drops rows; the op ag-attn-rs takes uneven "
        "shares",
        tokens);
}

void read_pypto(const Json& entry, TestCase& result) {
  const Json& params = entry.at("params");
  const Json& tensor = entry.at("input_tensors").at(0);
  const DType dtype = dtype_at(tensor, "dtype");
  take_sizes(params, {{"ranks", "world_size"}}, result.flags);
  result.flags["dtype"] = name_of(dtype);
  at_place("data_range", [&] { read_range(tensor.value("data_range", Json::object()), dtype, result); });
  if (result.op.starts_with("moe")) return read_moe(params, result);
  // Each rank reaches all others itself.
  result.choices["algorithm"] = "one-shot";
  if (!shape_at(entry, "tile_shape").empty()) result.choices["tile"] = shape_at(entry, "tile_shape");
  result.op == "ag-attn-rs" ? read_attention(params, result) : read_collective(entry, tensor, result);
}

/// Reads a case that is not PyPTO's. Such a case has its sizes at the top level, and they are per rank.
void read_other(const Json& entry, const std::string& path, TestCase& result) {
  Flags& flags = result.flags;
  const int64_t ranks = count_at(entry, "world_size");
  flags["ranks"] = std::to_string(ranks);
  flags["dtype"] = result.op == "a2av-gmm" ? "hif8" : name_of(dtype_at(entry, "dtype"));
  if (result.op == "ag-gemm") {
    flags.insert({{"m", std::to_string(ranks * count_at(entry, "rows_per_rank"))},
                  {"n", std::to_string(ranks * count_at(entry, "n"))},
                  {"k", std::to_string(count_at(entry, "k"))}});
  } else if (result.op == "all-gather") {
    flags.insert({{"shape", shape_at(entry, "shape")}, {"dim", text_at(entry, "dim")}});
    result.choices["algorithm"] = "aiter";
  } else if (result.op == "ar-norm") {
    take_sizes(entry, {{"tokens", "tokens"}, {"hidden", "hidden"}}, flags);
    flags["epsilon"] = text_at(entry, "eps");
  } else {
    take_sizes(entry, {{"tokens", "bs"}, {"top-k", "top_k"}, {"hidden", "h1"}, {"n", "n1"}}, flags);
    flags.insert({{"routing", path}, {"out-dtype", name_of(dtype_at(entry, "out_dtype"))}});
    if (entry.contains("h2") && !entry["h2"].is_null() && count_at(entry, "h2", 0) > 0)
      flags["shared-weight"] = fmt::format("{}x{}", count_at(entry, "h2"), count_at(entry, "n2"));
  }
}

TestCase read_case(const Json& entry, const std::string& path, int64_t position) {
  static const std::vector<std::string> operations{"AllGather",
                                                   "MultiCommGroupsOp",
                                                   "ReduceScatter",
                                                   "AllReduce",
                                                   "AllReduceAddAllReduce",
                                                   "MoeDispatch",
                                                   "MoeDistributedCombine",
                                                   "AllGatherAttnPostReduceScatter",
                                                   "AllGatherMatmul",
                                                   "AllGatherDim",
                                                   "AllReduceResidualRmsNorm",
                                                   "AlltoAllvQuantGmm"};
  constexpr std::array ops{"all-gather",  "all-gather", "reduce-scatter", "all-reduce", "ar-add-ar", "moe-dispatch",
                           "moe-combine", "ag-attn-rs", "ag-gemm",        "all-gather", "ar-norm",   "a2av-gmm"};
  constexpr size_t pypto_operation_count = 8;
  if (!entry.is_object() || !entry.contains("operation")) fail("it is no test case, which has an \"operation\"");
  const std::string named = text_at(entry, "operation");
  const auto known =
      std::ranges::find(operations, lower_case(named), [](const std::string& each) { return lower_case(each); });
  if (known == operations.end())
    fail("fusesim knows no operation '{}'; it knows {}", printable(named), join(operations));
  const auto kind = static_cast<size_t>(known - operations.begin());
  TestCase result{.file_name = fs::path(path).stem().string(),
                  .index = text_at(entry, "case_index").empty() ? position : count_at(entry, "case_index", 0),
                  .name = text_at(entry, "case_name").empty() ? *known : text_at(entry, "case_name"),
                  .operation = *known,
                  .json = entry.dump(2, ' ', false, Json::error_handler_t::replace) + "\n",
                  .is_pypto = kind < pypto_operation_count,
                  .op = ops.at(kind)};
  result.is_pypto ? read_pypto(entry, result) : read_other(entry, path, result);
  return result;
}

void read_file_of_cases(const std::string& path, std::optional<int64_t> index, std::vector<TestCase>& cases) {
  const std::string text = read_text_file(path, largest_file);
  const auto read = [&](const Json& document) {
    const bool is_a_list = document.is_array() || document.contains("test_cases");
    int64_t position = -1;
    for (const Json& entry : !is_a_list            ? Json::array({document})
                             : document.is_array() ? document
                                                   : document.at("test_cases")) {
      const std::string number = entry.is_object() && !text_at(entry, "case_index").empty()
                                     ? text_at(entry, "case_index")
                                     : std::to_string(position + 1);
      ++position;
      if (index && number != std::to_string(*index)) continue;
      const std::string place = "case " + printable(number);
      cases.push_back(is_a_list ? at_place(place, [&] { return read_case(entry, path, position); })
                                : read_case(entry, path, position));
      cases.back().place = is_a_list ? fmt::format("{}: {}", path, place) : path;
    }
  };
  at_place(path, [&] { read_json(text, read); });
}

}  // namespace

Query TestCase::query(Flags given, Catalog& catalog) const {
  for (const auto& [flag, value] : flags) {
    if (!given.emplace(flag, value).second) fail("--{}: the case gives this; leave it out", flag);
  }
  // PyPTO's first combine has its own way of sending.
  const bool has_own_dispatch = given.contains("dispatch");
  for (const auto& choice : choices) {
    if (choice.first != "combine-version" || !has_own_dispatch) given.insert(choice);
  }
  return at_place(place, [&] { return parse_query(op, given, catalog); });
}

bool names_cases(const std::string& operand) {
  std::error_code ignored;
  return std::ranges::count(all_ops(), operand, &Op::name) == 0 &&
         (lower_case(operand).ends_with(".json") || operand.find('/') != std::string::npos ||
          fs::exists(operand, ignored));
}

std::vector<TestCase> read_cases(const std::string& path, std::optional<int64_t> index) {
  std::error_code ignored;
  std::vector<TestCase> cases;
  if (!fs::is_directory(path, ignored)) read_file_of_cases(path, index, cases);
  for (const std::string& file : fs::is_directory(path, ignored) ? files_below(path) : std::vector<std::string>{}) {
    if (lower_case(file).ends_with(".json") && fs::path(file).filename() != "files.json")
      read_file_of_cases(file, index, cases);
  }
  if (cases.empty())
    fail("{}: it holds no test case{}", path, index ? fmt::format(" with the case_index {}", *index) : "");
  return cases;
}

std::optional<int64_t> pypto_code(DType dtype) {
  const auto* const known = std::ranges::find(codes, dtype, &std::pair<DType, int64_t>::first);
  return known == codes.end() ? std::nullopt : std::optional(known->second);
}

}  // namespace fusesim
