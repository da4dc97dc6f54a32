#include "fusesim/kernels/run/golden/golden.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/kernels/run/golden/golden_files.hpp"
#include "fusesim/models/ops/moe/a2av_gmm.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim::kernels {
namespace {

/// A combine's golden folder holds the dispatch that made its input.
Query dispatch_before(const TestCase& combine, Flags flags, Catalog& catalog) {
  TestCase dispatch = combine;
  dispatch.op = "moe-dispatch";
  dispatch.choices.erase("combine-version");
  flags.erase("combine-version");
  return dispatch.query(std::move(flags), catalog);
}

/// The query with the routing in the folder's files, whose expert ids are offset by the number of shared ranks.
Query with_listed_routing(const Query& query, const std::string& folder) {
  RoutingRequest request = query.routing->request();
  request.kind = RoutingRequest::Kind::listed;
  for (int rank = 0; rank < request.ranks; ++rank) {
    const std::string path = fmt::format("{}/expert_ids_rank_{}.bin", folder, rank);
    const Tensor ids = read_raw(path, request.tokens, request.top_k, DType::int32);
    const Tensor gates =
        read_raw(fmt::format("{}/scale_rank_{}.bin", folder, rank), request.tokens, request.top_k, DType::fp32);
    request.choices.emplace_back();
    request.gates.emplace_back();
    for (int64_t at = 0; at < request.tokens * request.top_k; ++at) {
      const int64_t expert = integer_at(ids.view, 0, at) - request.shared_ranks;
      if (expert < 0 || expert >= request.experts)
        fail("{}: token {} names the expert {}; routed ones run from {} to {}", path, at / request.top_k,
             expert + request.shared_ranks, request.shared_ranks, request.shared_ranks + request.experts - 1);
      request.choices.back().push_back(static_cast<int32_t>(expert));
      request.gates.back().push_back(static_cast<float>(value_at(gates.view, 0, at)));
    }
  }
  return rerouted(query, std::move(request));
}

/// Each rank's input scale times its weight scale.
std::vector<float> read_scales(const std::string& folder, const char* product, int ranks) {
  std::vector<float> scales(ranks, 1);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const char* side : {"x", "weight"})
      scales[rank] *= static_cast<float>(value_at(
          read_raw(fmt::format("{}/{}_{}_scale_rank_{}.bin", folder, product, side, rank), 1, 1, DType::fp32).view, 0,
          0));
  }
  return scales;
}

Query completed_from_files(Query query, const TestCase& test, const std::string& folder) {
  expert_options(query).keeps_steps = true;
  if (test.op.starts_with("moe"))
    return with_listed_routing(query, test.op == "moe-combine" ? folder + "/dispatch" : folder);
  if (test.op != "a2av-gmm") return query;
  auto& options = query.options.get<A2avGmmOptions>();
  options.scales = read_scales(folder, "gmm", query.placement.ranks);
  if (options.shared_weight) options.shared_scales = read_scales(folder, "mm", query.placement.ranks);
  return query;
}

const GoldenFile& file_of(const GoldenLayout& layout, const Buffer& buffer, int rank) {
  const auto file = std::ranges::find_if(
      layout.files, [&](const GoldenFile& each) { return each.buffer == buffer.name && each.name_for(rank); });
  if (file == layout.files.end())
    fail("a golden folder has no file for the input {}; leave out the flag that adds it", buffer.name);
  return *file;
}

RunRequest checking_request(const TestCase& test, const Query& case_query, const std::string& folder,
                            std::string variant) {
  RunRequest request{
      .query = completed_from_files(case_query, test, folder), .check_all = true, .variant = std::move(variant)};
  for (const ScheduleKind& kind : case_query.op->schedules) {
    if (case_query.schedule == nullptr || case_query.schedule == &kind) request.schedules.push_back(&kind);
  }
  const auto layout = std::make_shared<const GoldenLayout>(golden_layout(test, request.query));
  request.fill_input = [=](int rank, const Buffer& buffer, const Matrix& into) {
    const GoldenFile& file = file_of(*layout, buffer, rank);
    from_file_layout(file,
                     read_raw(fmt::format("{}/{}", folder, *file.name_for(rank)), std::max(into.rows, file.least_rows),
                              into.columns, into.dtype)
                         .view,
                     into);
  };
  request.check_output = [=](const Output& output) {
    Verdict verdict;
    for (const GoldenFile& file : layout->files) {
      if (file.buffer == output.buffer.name && file.name_for(output.rank))
        verdict.add(compare_with_file(folder, file, output));
    }
    if (output.rank != 0 || (output.buffer.name != "out" && output.buffer.name != "y")) return verdict;
    for (const GoldenTable& table : layout->tables) verdict.add(compare_with_file(folder, table));
    return verdict;
  };
  return request;
}

/// The variants to run. The first adds no flag, and each other adds one flag with its value.
std::vector<Flags> variants_of(const TestCase& test, const Flags& flags) {
  if (test.op == "ar-norm" && !flags.contains("quant")) return {{}, {{"quant", "e4m3fn"}}, {{"quant", "e4m3fnuz"}}};
  if (test.op.starts_with("moe") && !flags.contains("dispatch") && !flags.contains("combine-version"))
    return {{}, {{"dispatch", "normal"}}, {{"dispatch", "all-to-all"}}};
  return {{}};
}

/// Turns a user's text into a safe name for one folder.
std::string as_folder_name(std::string name) {
  constexpr size_t longest = 200;
  std::ranges::replace_if(
      name, [](char letter) { return letter == '/' || letter == '\\' || (letter >= 0 && letter < ' '); }, '_');
  return name.find_first_not_of('.') == std::string::npos ? "_" : name.substr(0, longest);
}

std::string long_name_of(DType dtype) {
  return dtype == DType::bf16   ? "bfloat16"
         : dtype == DType::fp16 ? "float16"
         : dtype == DType::fp32 ? "float32"
                                : name_of(dtype);
}

GoldenWriter::File file_from(const Matrix& stored, std::vector<int64_t> shape) {
  return {{reinterpret_cast<const char*>(stored.data), stored.bytes()}, std::move(shape), stored.dtype};
}

}  // namespace

RunRequest case_request(const TestCase& test, const Flags& flags, uint64_t seed, Catalog& catalog) {
  RunRequest request{.query = test.query(flags, catalog),
                     .variant = fmt::format("case {}, {}", test.index, printable(test.name))};
  request.schedules = schedules_to_compare(request.query);
  request.fill_input = [random = random_inputs(seed, test.integers), fill = test.fill](int rank, const Buffer& buffer,
                                                                                       const Matrix& into) {
    if (!fill) return random(rank, buffer, into);
    for (int64_t at = 0; at < into.rows * into.columns; ++at) set_value(into, 0, at, *fill);
  };
  return request;
}

std::vector<RunRequest> golden_requests(const std::string& folder, const Flags& flags, Catalog& catalog) {
  const std::vector<TestCase> cases = read_cases(folder + "/case.json");
  if (cases.size() > 1) fail("{}/case.json: a golden folder has one case, and this has {}", folder, cases.size());
  const TestCase& test = cases.front();
  for (const char* name : {"routing", "routing-seed", "group-limit", "redundant", "product-scale", "dim", "groups"}) {
    if (flags.contains(name)) fail("--{}: the case gives this; leave it out", name);
  }
  std::vector<RunRequest> requests;
  for (Flags variant : variants_of(test, flags)) {
    const std::string name =
        variant.empty() ? "" : fmt::format("--{} {}", variant.begin()->first, variant.begin()->second);
    variant.insert(flags.begin(), flags.end());
    requests.push_back(checking_request(test, test.query(variant, catalog), folder, name));
  }
  if (test.op == "moe-combine")
    requests.push_back(checking_request(test, dispatch_before(test, flags, catalog), folder, "dispatch/"));
  return requests;
}

GoldenWriter::GoldenWriter(TestCase test, const Flags& flags, uint64_t seed, Catalog& catalog)
    : test_(std::move(test)), files_(std::make_shared<std::map<std::string, File>>()) {
  if (!test_.is_pypto) fail("{}: --write-golden writes only the operations of PyPTO's test cases", test_.place);
  // Only the case's own algorithm adds in the order that the format defines.
  for (const auto& [name, value] : flags) {
    if (name != "system" && name != "routing" && name != "routing-seed" && name != "layer" && name != "group-limit")
      fail("--{}: golden files hold the case as it is; leave this out", name);
  }
  const RunRequest plain = case_request(test_, flags, seed, catalog);
  std::vector queries{plain.query};
  if (test_.op == "moe-combine") queries.insert(queries.begin(), dispatch_before(test_, flags, catalog));
  for (const Query& query : queries) {
    RunRequest& request = requests_.emplace_back(plain);
    request.query = query;
    expert_options(request.query).keeps_steps = true;
    request.schedules = {&query.op->schedules.front()};
    const auto layout = std::make_shared<const GoldenLayout>(golden_layout(test_, query));
    for (const GoldenTable& table : layout->tables)
      (*files_)[table.name] = file_from(tensor_of(table).view, table.shape);
    const auto keep = [files = files_](const GoldenFile& file, int rank, const Matrix& values) {
      const Tensor stored = to_file_layout(file, values);
      (*files)[*file.name_for(rank)] =
          file_from(stored.view, file.shape.empty() ? std::vector{stored.view.rows, stored.view.columns} : file.shape);
    };
    request.fill_input = [=, files = files_, fill = plain.fill_input](int rank, const Buffer& buffer,
                                                                      const Matrix& into) {
      const GoldenFile& file = file_of(*layout, buffer, rank);
      const auto made = files->find(*file.name_for(rank));
      if (made != files->end())
        return from_file_layout(
            file, packed(reinterpret_cast<std::byte*>(made->second.bytes.data()), into.rows, into.columns, into.dtype),
            into);
      fill(rank, buffer, into);
      keep(file, rank, into);
    };
    request.check_output = [=](const Output& output) {
      for (const GoldenFile& file : layout->files) {
        if (file.buffer == output.buffer.name && file.name_for(output.rank)) keep(file, output.rank, output.values);
      }
      return Verdict{};
    };
  }
}

std::string GoldenWriter::folder(const std::string& root) const {
  return fmt::format("{}/{}/{}/{}", root, test_.operation, as_folder_name(test_.file_name),
                     as_folder_name(fmt::format("{}_{}", test_.index, test_.name)));
}

void GoldenWriter::write(const std::string& root) const {
  Json list = Json::object();
  std::vector<NewFile> files;
  for (const auto& [name, file] : *files_) {
    files.push_back({folder(root) + "/" + name, [&bytes = file.bytes] { return bytes; }});
    list[name] = {{"shape", file.shape}, {"dtype", long_name_of(file.dtype)}};
  }
  files.push_back({folder(root) + "/files.json", [&] { return list.dump(2) + "\n"; }});
  files.push_back({folder(root) + "/case.json", [&] { return test_.json; }});
  at_place("--write-golden", [&] { add_files(files); });
}

}  // namespace fusesim::kernels
