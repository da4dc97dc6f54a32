#pragma once

#include "fusesim/kernels/run/run.hpp"
#include "fusesim/models/cases/case_file.hpp"

namespace fusesim::kernels {

/// The request that runs a case on random inputs, or on the fill value that the case names.
RunRequest case_request(const TestCase& test, const Flags& flags, uint64_t seed, Catalog& catalog);

/// The runs that check every file of a golden folder. The op and shape come from case.json, and the inputs from the
/// files. `flags` may add a system, a schedule and knobs. Whatever it leaves open is run in every variant: each
/// schedule, dispatch mode and quantisation.
std::vector<RunRequest> golden_requests(const std::string& folder, const Flags& flags, Catalog& catalog);

/// Keeps the inputs and outputs of a case's runs, to write them as a golden folder.
class GoldenWriter {
 public:
  /// Fails unless the case is one of PyPTO's.
  GoldenWriter(TestCase test, const Flags& flags, uint64_t seed, Catalog& catalog);

  /// The requests, which must run in this order.
  const std::vector<RunRequest>& requests() const { return requests_; }
  /// The case's folder: `root`/OPERATION/FILE/INDEX_NAME.
  std::string folder(const std::string& root) const;
  void write(const std::string& root) const;

  struct File {
    std::string bytes;
    std::vector<int64_t> shape;
    DType dtype = DType::bf16;
  };

 private:
  TestCase test_;
  std::shared_ptr<std::map<std::string, File>> files_;
  std::vector<RunRequest> requests_;
};

}  // namespace fusesim::kernels
