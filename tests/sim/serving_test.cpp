#include <fmt/core.h>

#include <random>

#include "fusesim/models/system/catalog.hpp"
#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/sim/study/tune_deployment.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// Each step takes 10 ms on the host, and next to nothing on the device.
constexpr const char* host_bound =
    " --set device.flops=1000000x --set engine.vllm.step=10ms --set engine.request=5ms --config llama-3.1-8b --tp 1 ";

SteadyLoad load_on(const std::string& flags) { return load_of(query_of("serve " + flags), worker()); }
double in_ms(Seconds time) { return 1e3 * time.count(); }

TEST(Serving, GivesOneRequestAStepForEachToken) {
  const SteadyLoad load = load_on(host_bound + std::string("--input 1000 --output 101 --concurrency 1"));
  EXPECT_NEAR(in_ms(load.per_token), 10, 1e-3);
  EXPECT_NEAR(in_ms(load.first_token), 5 + 10, 1e-3);
  EXPECT_NEAR(1000 / load.requests_a_second, 15 + 100 * 10, 0.1);
}

TEST(Serving, PrefillsALongPromptInStepsOfTheTokenBudget) {
  const std::string flags = "--input 2500 --token-budget 1000 --output 101 --concurrency 1";
  EXPECT_NEAR(in_ms(load_on(host_bound + flags).first_token), 5 + 3 * 10, 1e-3);
}

TEST(Serving, SpreadsTheWaitOfTheOpeningOverItsRounds) {
  // Each of 5 prompts fills a step. In the first round they wait for two others on average, at the door and at the
  // device.
  const std::string flags =
      "--input 1000 --token-budget 1000 --output 101 --concurrency 5 --set engine.admission=3ms --rounds ";
  EXPECT_NEAR(in_ms(load_on(host_bound + flags + "4").first_token - load_on(host_bound + flags + "0").first_token),
              2 * (3 + 10) / 4.0, 1e-3);
}

TEST(Serving, SharesAStepAmongTheTokensThatAreAccepted) {
  const std::string flags = "--input 1000 --output 101 --concurrency 1 --draft-tokens 3";
  EXPECT_NEAR(in_ms(load_on(host_bound + flags + " --accepted 2.5").per_token), 4, 1e-3);
  EXPECT_NEAR(in_ms(load_on(host_bound + flags).per_token), 10 / (1 + 0.8 + 0.64 + 0.512), 1e-3);
  EXPECT_THAT(error_of([&] { load_on(host_bound + flags + " --accepted 5"); }), HasSubstr("between 1 and 4"));
}

TEST(Serving, SendsTheCacheFromAPrefillWorker) {
  // A token has 32 layers x 2 x 1,024 values of 2 bytes, and the wire carries 50 GB/s.
  const double transfer = 1000 * 131'072 / 50e6;
  const SteadyLoad load = load_on(host_bound + std::string("--input 1000 --output 100 --concurrency 1 --prefill-tp 1"));
  EXPECT_NEAR(in_ms(load.transfer), transfer, 1e-3);
  EXPECT_NEAR(in_ms(load.first_token), 5 + 10 + transfer + 10, 1e-2);
  EXPECT_NEAR(in_ms(load.per_token), 10, 1e-3);
}

TEST(Serving, QueuesWhatItsPrefillWorkersCannotTake) {
  // One worker prefills a prompt in ten steps, so it takes ten a second, of which each then decodes for one.
  const std::string flags = "--input 1000 --token-budget 100 --output 101 --concurrency 50 --prefill-tp 1 --rounds 0";
  const SteadyLoad load = load_on(host_bound + flags);
  EXPECT_EQ(load.limit, Limit::prefill);
  EXPECT_NEAR(load.requests_a_second, 10, 1e-2);
  EXPECT_NEAR(load.first_token.count(), 50 / 10.0 - 1, 1e-2);
}

TEST(Serving, SaysWhenTheCacheCannotHoldTheRequests) {
  const auto with = [](double bytes) {
    return serve(query_of(fmt::format("serve {} --input 1000 --output 1000 --concurrency 500 --memory-share 1 "
                                      "--set device.memory_size={}B",
                                      host_bound, bytes)),
                 worker());
  };
  // A request's mean context has 1,500 tokens.
  const Serving small = with(2e10);
  const SteadyLoad& load = small.schedules.front().load;
  EXPECT_EQ(with(2e10 + 7 * 1500 * 131'072.0).schedules.front().load.capacity, load.capacity + 7);
  EXPECT_EQ(load.batch, load.capacity);
  EXPECT_NEAR(load.waiting, 500 - load.capacity, 0.1);
  EXPECT_THAT(small.warnings, testing::Contains(HasSubstr("the cache holds only")));
  EXPECT_THAT(error_of([&] { with(1.6e10); }), HasSubstr("does not fit"));
}

/// The mean time a token of a scheduler that is played step by step. Its answers vary in length, so that they drift
/// apart.
double played_time_a_token(int clients, bool has_own_prefill_steps, double host, double a_sequence, double a_prompt) {
  struct Request {
    int left;
    int tokens;
    double begun;
  };
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): a test must be repeatable.
  std::vector<Request> running;
  int waiting = clients;
  double now = 0;
  double time = 0;
  double tokens = 0;
  for (int step = 0; step < 40'000; ++step) {
    const bool decodes = !has_own_prefill_steps || waiting == 0;
    now += host + waiting * a_prompt + (decodes ? real(std::ssize(running)) * a_sequence : 0);
    const int prefilled = std::exchange(waiting, 0);
    for (Request& request : running) {
      if (!decodes || --request.left > 0) continue;
      ++waiting;
      time += now - request.begun;
      tokens += request.tokens;
    }
    std::erase_if(running, [](const Request& request) { return request.left == 0; });
    for (int each = 0; each < prefilled; ++each) {
      const auto length = static_cast<int>(160 + random() % 81);
      running.push_back({length, length, now});
    }
  }
  return time / tokens;
}

TEST(Serving, AgreesWithASchedulerThatIsPlayedStepByStep) {
  const std::string model = "--config llama-3.1-8b --tp 1 ";
  const double a_prompt = test::time_of("model " + model + "--batch 1 --seq 256");
  const double a_sequence = test::time_of("model " + model + "--phase decode --batch 1 --seq 356");
  for (const int clients : {2, 16, 64, 256}) {
    for (const bool is_own : {false, true}) {
      const SteadyLoad load = load_on(
          fmt::format("{} --input 256 --output 201 --concurrency {} --prefill-steps {} --set engine.vllm.step=5ms",
                      model, clients, is_own ? "own" : "mixed"));
      EXPECT_NEAR(in_microseconds(load.per_token) / played_time_a_token(clients, is_own, 5000, a_sequence, a_prompt), 1,
                  0.03)
          << clients << " clients, own steps " << is_own;
    }
  }
}

TEST(Serving, KeepsLittlesLaw) {
  for_all([] {
    const int64_t clients = draw(1, 300);
    const int64_t output = draw(2, 500);
    const Serving serving =
        serve(query_of(fmt::format(
                  "serve --system h100-sxm --config {} --engine {} {} {} --input {} --output {} "
                  "--concurrency {} --rounds 0",
                  source_path("examples/tiny-latent.json"), draw_one({"vllm", "sglang", "trtllm"}),
                  draw_one({"--tp 1", "--tp 4", "--dp 4 --ep 4", "--tp 2 --dp 2 --ep 2", "--tp 2 --replicas 3"}),
                  draw_one({"", "--prefill-tp 2"}), draw(1, 10'000), output, clients)),
              worker());
    for (const Served& served : serving.schedules) {
      const SteadyLoad& load = served.load;
      const double in_flight = load.requests_a_second * (load.first_token + real(output - 1) * load.per_token).count();
      expect(std::abs(in_flight - real(clients)) < 0.51, fmt::format("{} of {} are in flight", in_flight, clients));
      expect(load.per_token >= load.decode_step.time * 0.999, "a token is faster than a step");
    }
  });
}

TEST(Serving, NeverLosesByAnOverlapThatItMayDecline) {
  for (const char* layout :
       {"--dp 16 --concurrency 256", "--dp 8 --concurrency 8", "--dp 32 --concurrency 700 --engine sglang"}) {
    const Serving serving = serve(
        query_of(fmt::format("serve --system h200-sxm --config deepseek-v3 --input 2000 --output 500 {}", layout)),
        worker());
    EXPECT_GE(serving.schedules.back().speedup, 1) << layout;
  }
}

TEST(Serving, SendsAPromptsCacheWhateverTheAnswersLength) {
  const auto transfer = [](int output) {
    return load_on(fmt::format("--config gpt-oss-120b --tp 1 --prefill-tp 1 --input 1000 --output {} --concurrency 1",
                               output))
        .transfer;
  };
  // Half of the 36 layers keep a window of 128 tokens. A token has 2 x 512 values of 2 bytes in each.
  EXPECT_NEAR(transfer(10).count(), 18 * (1000 + 128) * 2048 / 50e9, 1e-9);
  EXPECT_EQ(transfer(10), transfer(20'000));
}

TEST(Serving, KeepsAReplicaWithAQueueBusy) {
  // Each prompt fills a step of 10 ms, whatever time it took to get there.
  const SteadyLoad load =
      load_on(host_bound + std::string("--input 8000 --output 2 --concurrency 64 --set engine.request=100ms"));
  EXPECT_NEAR(load.requests_a_second, 100, 3);
}

TEST(Frontiers, KeepThePointsThatNoOtherBeatsInBothRates) {
  Frontier frontier{"serial", {{"a", 10, 100}, {"b", 20, 50}, {"c", 15, 40}, {"d", 20, 60}, {"e", 5, 100}}};
  keep_the_frontier(frontier);
  ASSERT_EQ(frontier.points.size(), 2);
  EXPECT_EQ(frontier.points[0].layout + frontier.points[1].layout, "da");
}

TEST(Frontiers, LoadPrefillWorkersThatAreTheLimit) {
  Catalog catalog;
  const Flags given{{"config", "llama-3.1-8b"}, {"input", "8000"}, {"output", "20"}, {"ranks", "2"}, {"tp", "1"},
                    {"prefill-tp", "1"}};
  EXPECT_GT(tune_deployment(find_op("serve"), given, {}, catalog, worker()).serving.deployment().concurrency, 1);
}

TEST(Frontiers, NameLayoutsThatGiveTheirRatesAgain) {
  Catalog catalog;
  const Flags given{{"config", "qwen3-30b-a3b"}, {"input", "1000"}, {"output", "200"}, {"ranks", "4"}};
  const DeploymentTuning tuning =
      tune_deployment(find_op("serve"), given, {.per_token = Seconds(0.02)}, catalog, worker());
  EXPECT_GE(tuning.best.tokens_a_user, 50);
  EXPECT_LE(tuning.best.tokens_a_user, 54);
  ASSERT_EQ(tuning.frontiers.size(), 2);
  for (const Frontier& frontier : tuning.frontiers) {
    ASSERT_GE(frontier.points.size(), 5);
    for (const FrontierPoint& point : frontier.points) {
      const Query query = query_of(
          fmt::format("serve --system h100-sxm --config qwen3-30b-a3b --input 1000 --output 200 --schedule {} {}",
                      frontier.schedule, point.layout));
      const SteadyLoad load = load_of(query, worker());
      EXPECT_NEAR(load.tokens_a_second_a_device(query.options.get<Deployment>()) / point.tokens_a_device, 1, 1e-6)
          << point.layout;
      EXPECT_EQ(load.limit, Limit::none) << point.layout;
      EXPECT_LE(query.options.get<Deployment>().devices(), 4);
    }
  }
}

}  // namespace
}  // namespace fusesim::test
