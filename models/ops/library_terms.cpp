#include "fusesim/models/ops/library_terms.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"

namespace fusesim {

std::vector<std::string> knob_terms(const Query& query, const Program& program) {
  Flags knobs(program.knobs.begin(), program.knobs.end());
  std::vector<std::string> terms;
  if (query.algorithm != Algorithm::library) terms.push_back(fmt::format("--algorithm {}", name_of(query.algorithm)));
  if (!knobs["chunks"].empty()) terms.push_back(knobs["chunks"] + " chunks");
  if (query.sms) {
    const bool is_nccl = query.algorithm == Algorithm::library && !query.routing;
    terms.push_back(is_nccl ? fmt::format("NCCL_MAX_CTAS={}", *query.sms)
                            : fmt::format("{} SMs to communicate", *query.sms));
  }
  return terms;
}

std::string in_library_terms(const Query& query, const ScheduleKind& kind) {
  const Program program = make_schedule(query, kind).program(0, false);
  std::string text = query.op->library_terms ? query.op->library_terms(query, kind, program) : "";
  if (!text.empty()) return text;
  const std::vector<std::string> terms = knob_terms(query, program);
  return shipped_by(kind, query.system->device) + (terms.empty() ? ", as it comes" : ", with " + join(terms));
}

}  // namespace fusesim
