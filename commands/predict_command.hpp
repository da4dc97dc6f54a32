#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/commands/profile_output.hpp"
#include "fusesim/models/cases/case_file.hpp"
#include "fusesim/sim/predict/explain.hpp"
#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/sim/study/inverse.hpp"
#include "fusesim/sim/study/winning_size.hpp"

namespace fusesim::commands {

struct PredictResult {
  struct Entry {
    Prediction prediction;
    std::optional<Explanation> explanation;
    std::optional<TestCase> test_case;
    std::optional<WinningSize> winning_size;
    std::optional<ProfileResult> profile;
    std::vector<Takeover> takeovers;
  };

  struct Least {
    InverseQuestion question;
    Threshold answer;
  };

  std::vector<Entry> entries;                          ///< One entry, unless the operand names several test cases.
  std::optional<Least> least;                          ///< With --least, the prediction is at the value that was found.
  std::optional<Serving> serving{};                    ///< The answer for a deployment, which has no entry.
  std::optional<std::vector<KeyGain>> serving_keys{};  ///< With --explain, the keys that bind its time a token.
  size_t printed = 0;                                  ///< So many entries have been printed already.
};

PredictResult run_predict(const Arguments& arguments, Catalog& catalog, engine::Worker& worker);

}  // namespace fusesim::commands
