#include "fusesim/base/units.hpp"

#include "fusesim/base/dtype.hpp"
#include "fusesim/base/range.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(Units, TellDecimalFromBinaryAndBitsFromBytes) {
  EXPECT_EQ(parse_bytes("64MB", 1 << 30), 64'000'000);
  EXPECT_EQ(parse_bytes("64 mib", 1 << 30), 67'108'864);
  EXPECT_EQ(parse_bytes("1.5KiB", 1 << 30), 1536);
  EXPECT_EQ(parse_bytes("1e3", 1 << 30), 1000);
  EXPECT_DOUBLE_EQ(parse_quantity("400Gb/s", Quantity::bandwidth), 50e9);
  EXPECT_DOUBLE_EQ(parse_quantity("400GB/s", Quantity::bandwidth), 400e9);
  EXPECT_DOUBLE_EQ(parse_quantity("2\u00b5s", Quantity::time), 2e-6);
}

TEST(Units, RefuseWhatWouldBeAGuess) {
  EXPECT_THAT(error_of([] { parse_quantity("400gb/s", Quantity::bandwidth); }), HasSubstr("bytes or bits"));
  EXPECT_THAT(error_of([] { parse_quantity("400", Quantity::bandwidth); }), HasSubstr("needs a unit, such as GB/s"));
  EXPECT_THAT(error_of([] { parse_quantity("400GB/x", Quantity::bandwidth); }), HasSubstr("Did you mean GB/s"));
  EXPECT_THAT(error_of([] { parse_bytes("64M", 1 << 30); }), AllOf(HasSubstr("MB"), HasSubstr("MiB")));
}

TEST(Units, RefuseNumbersOutOfRange) {
  EXPECT_THAT(error_of([] { parse_integer("-3", 1, 10); }), HasSubstr("negative"));
  EXPECT_THAT(error_of([] { parse_integer("99999999999999999999999", 1, 10); }), HasSubstr("too large"));
  EXPECT_THAT(error_of([] { parse_integer("1e999", 1, 10); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([] { parse_integer("2.5", 1, 10); }), HasSubstr("not a whole number"));
  EXPECT_THAT(error_of([] { parse_number("nan"); }), HasSubstr("not a number"));
}

TEST(Units, AreWrittenForPeople) {
  EXPECT_EQ(format_time(Seconds(812.34e-6)), "812.3 us");
  EXPECT_EQ(format_time(Seconds(0.0219)), "21.90 ms");
  EXPECT_EQ(format_bytes(1 << 26), "64 MiB");
  EXPECT_EQ(format_quantity(450e9, Quantity::bandwidth), "450GB/s");
}

TEST(DTypes, HaveTheirUsualOtherNames) {
  EXPECT_EQ(parse_dtype("torch.bfloat16"), DType::bf16);
  EXPECT_EQ(parse_dtype("FP8_Block"), DType::fp8_block);
  EXPECT_EQ(parse_dtype("float8_e4m3fn"), DType::fp8);
  EXPECT_EQ(default_output(DType::int8), DType::bf16);
  EXPECT_THAT(error_of([] { parse_dtype("bf61"); }), HasSubstr("Did you mean bf16"));
}

TEST(Ranges, GiveTheRemainderToTheFirstParts) {
  const Range all{10, 21};  // 11 = 3 + 3 + 3 + 2
  EXPECT_EQ(all.part(0, 4), (Range{10, 13}));
  EXPECT_EQ(all.part(3, 4), (Range{19, 21}));
  EXPECT_TRUE(all.part(11, 12).empty());
}

TEST(Statistics, LetEachGroupWeighTheSame) {
  const std::vector<std::string> groups{"a", "a", "a", "b"};
  EXPECT_THAT(equal_group_weights(groups), testing::Pointwise(testing::DoubleEq(), {2. / 3, 2. / 3, 2. / 3, 2.}));
  // Half of the weight lies at or below 3.
  EXPECT_EQ(quantile({{1, 1}, {2, 1}, {3, 1}, {9, 3}}, 0.5), 3);
  EXPECT_EQ(quantile({{1, 1}, {2, 1}, {3, 1}, {9, 3}}, 0.51), 9);
}

TEST(Text, CannotSteerATerminal) { EXPECT_EQ(printable("a\x1b[2Jb"), "a?[2Jb"); }

}  // namespace
}  // namespace fusesim::test
