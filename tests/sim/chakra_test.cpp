#include <protozero/pbf_writer.hpp>

#include "fusesim/tests/support/replays.hpp"

namespace fusesim::test {
namespace {

struct Node {
  uint64_t id = 0;
  std::string name;
  int type = 4;
  uint64_t microseconds = 0;
  std::vector<uint64_t> after;
  std::map<std::string, int64_t> attributes;
  std::vector<uint64_t> callers;
  std::string inputs;
};

std::string chakra_file(const std::vector<Node>& nodes) {
  std::string file(1, '\0');
  for (const Node& node : nodes) {
    std::string record;
    protozero::pbf_writer writer(record);
    writer.add_uint64(1, node.id);
    writer.add_string(2, node.name);
    writer.add_enum(3, node.type);
    writer.add_packed_uint64(4, node.callers.begin(), node.callers.end());
    writer.add_packed_uint64(5, node.after.begin(), node.after.end());
    writer.add_uint64(7, node.microseconds);
    if (!node.inputs.empty()) protozero::pbf_writer(writer, 8).add_string(1, node.inputs);
    for (const auto& [name, value] : node.attributes) {
      protozero::pbf_writer attribute(writer, 10);
      attribute.add_string(1, name);
      attribute.add_int64(9, value);
    }
    protozero::add_varint_to_buffer(&file, record.size());
    file += record;
  }
  return file;
}

TEST_F(Replays, OfChakraRunOneKernelAtATimeAndWaitForMessages) {
  // 1 MB takes 10 us on the ideal link.
  scratch.write("run.0.et", chakra_file({{1, "a", 4, 5},
                                         {2, "b", 4, 7},
                                         {3, "send", 5, 0, {1, 2}, {{"comm_dst", 1}, {"comm_size", 1'000'000}}}}));
  scratch.write("run.1.et", chakra_file({{1, "receive", 6, 0, {}, {{"comm_src", 0}}}, {2, "c", 4, 3, {1}}}));
  const Flags machine{{"system", "ideal"}, {"set", "link.bandwidth=100GB/s"}};
  EXPECT_NEAR(span_us(read(scratch.path(""), machine), machine), 5 + 7 + 10 + 3, 1e-6);
}

TEST_F(Replays, OfChakraNameWhatCanNeverFinish) {
  const auto refusal = [&](const std::string& bytes) {
    return error_of([&] { read(scratch.write("run.0.et", bytes)); });
  };
  EXPECT_THAT(refusal(chakra_file({{1, "hen", 4, 1, {2}}, {2, "egg", 4, 1, {1}}, {3, "omelette", 4, 1, {2}}})),
              AllOf(HasSubstr("'hen'"), HasSubstr("'egg'"), testing::Not(HasSubstr("omelette"))));
  EXPECT_EQ(scratch.run("fusesim replay run.0.et").status, 1);
  EXPECT_THAT(refusal(chakra_file({{1, "lonely", 6}})), HasSubstr("no send matches the receive 'lonely'"));
  EXPECT_THAT(refusal(chakra_file({{1, "cut", 4, 1}}).substr(0, 5)), HasSubstr("record 2: it is cut off"));
}

TEST_F(Replays, OfPublicChakraTracesTakePredictsTimes) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public traces are not here";
  for (const auto& [folder, query] : {std::pair{"all_reduce", "all-reduce --bytes 1MiB"},
                                      {"all_gather", "all-gather --bytes 4MiB"},
                                      {"all_to_all", "all-to-all --bytes 1MiB"}}) {
    EXPECT_NEAR(span_us(read(measurement_path(fmt::format("chakra/{}_4npus_1MB", folder)), {{"system", "ideal"}})),
                predicted_us(std::string(query) + " --ranks 4"), 1e-6);
  }
  EXPECT_GT(span_us(read(measurement_path("chakra/pytorch"))), 0);
  EXPECT_GE(span_us(read(measurement_path("chakra/custom_ring_allreduce_8npus_1MB"), {{"system", "ideal"}})),
            predicted_us("all-reduce --bytes 1MiB --ranks 8"));
}

Flags on_ideal() { return {{"system", "ideal"}}; }

/// 1 MB takes 20 us on the ideal link, and so does its all-reduce on two ranks.
Node all_reduce_node(uint64_t id, const std::string& name, int megabytes, int group, std::vector<uint64_t> after = {}) {
  return {id,
          name,
          7,
          0,
          std::move(after),
          {{"comm_type", 0}, {"comm_size", megabytes * 1'000'000}, {"comm_group", group}}};
}

TEST_F(Replays, OfChakraTakeGroupsFromTheirFile) {
  scratch.write("run.0.et", chakra_file({all_reduce_node(1, "sum", 1, 1)}));
  scratch.write("run.1.et", chakra_file({all_reduce_node(1, "sum", 1, 1)}));
  scratch.write("run.2.et", chakra_file({all_reduce_node(1, "sum", 2, 2)}));
  EXPECT_NEAR(span_us(read(scratch.path(""), on_ideal())), 20, 1e-6);
  // Three of the second group's four ranks have no file. Its all-reduce still sends 2 x 3/4 x 2 MB.
  scratch.write("run.json", R"({"1": [0, 1], "2": [2, 3, 4, 5]})");
  EXPECT_NEAR(span_us(read(scratch.path(""), on_ideal())), 60, 1e-6);
  EXPECT_EQ(scratch.run("fusesim replay run.* run.0.et").status, 0);
  scratch.write("run.json", R"({"1": [0, 1, 2], "2": [2, 3]})");
  EXPECT_THAT(error_of([&] { read(scratch.path("")); }), HasSubstr("rank 2 does not join"));
}

TEST_F(Replays, OfChakraShareALinkAmongGroups) {
  // Both sums get half of the link until the small one ends at 40 us. Its kernel then runs beside the large one.
  const std::string file =
      chakra_file({all_reduce_node(1, "large", 5, 1), all_reduce_node(2, "small", 1, 2), {3, "kernel", 4, 100, {2}}});
  scratch.write("run.0.et", file);
  scratch.write("run.1.et", file);
  EXPECT_NEAR(span_us(read(scratch.path(""), on_ideal())), 40 + 100, 1e-3);
}

TEST_F(Replays, OfChakraMatchCollectivesWhateverTheirOrderInAFile) {
  const Node first = all_reduce_node(1, "first", 1, 1);
  const Node second = all_reduce_node(2, "second", 2, 1, {1});
  scratch.write("run.0.et", chakra_file({first, second, all_reduce_node(3, "apart", 3, 1)}));
  scratch.write("run.1.et", chakra_file({all_reduce_node(0, "apart", 3, 1), second, first}));
  EXPECT_NEAR(span_us(read(scratch.path(""), on_ideal())), 20 + 40 + 60, 1e-6);
  scratch.write("run.0.et", chakra_file({first, second}));
  scratch.write("run.1.et", chakra_file({all_reduce_node(1, "first", 1, 1, {2}), all_reduce_node(2, "second", 2, 1)}));
  EXPECT_THAT(error_of([&] { read(scratch.path("")); }), HasSubstr("cycle"));
}

TEST_F(Replays, OfChakraFindPyTorchsPeersOrKeepTheRecordedTime) {
  const auto stage = [](const std::string& call, int type, int peer, uint64_t recorded) {
    const std::map<std::string, int64_t> on_host{{"rf_id", 1}, {"is_cpu_op", 1}};
    const bool sends = type == 5;
    return chakra_file(
        {{1, "## process_group:init ##", 1, 0, {}, on_host, {}, R"(['[{"pg_name": "3", "ranks": [1, 5, 9]}]'])"},
         {2, call, 4, 0, {}, on_host, {}, fmt::format("[[[7, 8, 0, 500000, 2, 'cuda:0']], '<Object>', {}, 0]", peer)},
         {3, "record_param_comms", 4, 0, {}, on_host, {2}},
         {4, "gemm", 4, 100, {sends ? 1U : 5U}, {{"rf_id", 2}}},
         {5,
          "ncclDevKernel_SendRecv",
          type,
          recorded,
          {sends ? 4U : 1U},
          {{"rf_id", 3}, {"comm_size", 1'000'000}, {"pg_name", 3}},
          {3}}});
  };
  // The calls number their peers within the group.
  const std::string sender = scratch.write("run.1.et", stage("c10d::send", 5, 1, 33));
  const std::string receiver = scratch.write("run.5.et", stage("c10d::recv_", 6, 0, 133));
  EXPECT_NEAR(span_us(read(scratch.path(""), on_ideal())), 100 + 20 + 100, 1e-6);
  EXPECT_NEAR(span_us(read(sender, on_ideal())), 100 + 33, 1e-6);
  EXPECT_NEAR(span_us(read(receiver, on_ideal()), {{"set", "link.bandwidth=2x"}}), 133 + 100, 1e-6);
}

}  // namespace
}  // namespace fusesim::test
