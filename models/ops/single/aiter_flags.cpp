#include "fusesim/models/ops/single/aiter_flags.hpp"

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {

std::vector<FlagInfo> aiter_flags() {
  return {
      {"stages", "1|2", "forces AITER's all-reduce to take so many"},
      {"write-mode", "yes|no", "forces AITER's two stages to write to peers, or to read from them"},
      {"buffers", "registered|staged", "whether AITER first copies the input (default: staged with --launch eager)"},
      {"buffer-size", "SIZE",
       "AITER's; a collective over half of it goes to the library (default: an all-reduce over 64MiB does)"},
      {"quant", "fp8", "quantises the norm's output by tokens, or the gather of AITER's all-reduce"}};
}

std::optional<DType> read_aiter_flags(const Flags& flags, Query& query) {
  for (const char* name : {"stages", "write-mode", "buffers", "buffer-size"}) {
    if (flags.contains(name) && query.algorithm != Algorithm::aiter)
      fail("--{}: this is a choice of AITER's; add --algorithm aiter", name);
  }
  auto& options = query.options.get<AiterOptions>();
  options.stages = parse_count(flags, "stages", 1, 2);
  options.write_mode = parse_yes_or_no(flags, "write-mode");
  if (options.stages == 1 && options.write_mode == true)
    fail("--write-mode: only two stages have one; leave --stages out");
  options.staged = parse_choice(flags, "buffers", {"registered", "staged"}).value_or(query.eager ? 1 : 0) == 1;
  options.buffer_size =
      parse_flag(flags, "buffer-size", [](const std::string& text) { return parse_bytes(text, int64_t{1} << 40); });
  return parse_flag(flags, "quant", [&](const std::string& text) {
    const DType dtype = parse_dtype(text);
    if (timed_as(dtype) != DType::fp8) fail("it takes fp8, or one of its encodings: e4m3fn, e4m3fnuz, e5m2");
    return lower_case(text) == "fp8" && query.system->device.gfx942 ? DType::fp8_fnuz : dtype;
  });
}

}  // namespace fusesim
