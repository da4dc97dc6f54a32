// Writes a schedule for AllGather + GEMM, predicts it, and saves it for `fusesim run` and `fusesim view`.

#include <cstdio>

#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/sim/predict/predict.hpp"

using namespace fusesim;

namespace {

/// Each chunk's all-gather runs on a second stream, beside the GEMM of the chunk before.
OwnSchedule chunked_gather(const Flags& shape, int chunks) {
  OwnSchedule schedule("chunked-gather", "ag-gemm", shape);
  const int64_t m = schedule.buffer("out", 0).rows.size();
  const own::Box gathered = schedule.scratch("gathered", m, schedule.buffer("input", 0).columns.size());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    const own::Box input = schedule.buffer("input", rank);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      own::AllGather gather{input.with_rows(input.rows.part(chunk, chunks))};
      own::Gemm gemm;
      for (int owner = 0; owner < schedule.ranks(); ++owner) {
        const Range rows = gathered.rows.part(owner, schedule.ranks()).part(chunk, chunks);
        gather.targets.push_back(gathered.with_rows(rows));
        gemm.products.push_back(
            {gathered.with_rows(rows), schedule.buffer("weight", rank), schedule.buffer("out", rank).with_rows(rows)});
      }
      schedule.add(rank, {.work = gather, .stream = 1});
      schedule.add(rank, {own::Follow{.other = 1}});
      schedule.add(rank, {gemm});
    }
  }
  return schedule;
}

}  // namespace

int main() try {
  const OwnSchedule schedule = chunked_gather({{"ranks", "8"}, {"m", "8192"}, {"n", "57344"}, {"k", "8192"}}, 4);
  write_schedule("chunked-gather.json", schedule);

  Catalog catalog;
  engine::Worker worker;
  const Prediction prediction = predict(schedule.query({{"system", "h100-sxm"}}, catalog), worker);
  for (const ScheduleResult& result : prediction.schedules)
    std::printf("%-15s %7.1f us  %.2fx\n", result.kind->name.c_str(), in_microseconds(result.time), result.speedup);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
