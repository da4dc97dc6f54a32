#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace fusesim {

using Seconds = std::chrono::duration<double>;
using Microseconds = std::chrono::duration<double, std::micro>;

inline double in_microseconds(Seconds time) { return Microseconds(time).count(); }

inline constexpr double unlimited = std::numeric_limits<double>::infinity();

/// What a number measures. Values are held in seconds, bytes, bytes a second, FLOP a second and watts.
enum class Quantity { number, time, size, bandwidth, flops, power };

/// A finite number with no unit, such as "12", "-0.5" or "1e9".
double parse_number(std::string_view text);

/// A whole number from `least` to `most`; "1e6" and "8.0" are whole.
int64_t parse_integer(std::string_view text, int64_t least, int64_t most);

/// A number with a unit of `quantity`, such as "2us" or "400Gb/s". Only a size, or zero, may leave the unit out.
double parse_quantity(std::string_view text, Quantity quantity);

/// A whole number of bytes, at most `most`: "4096", "64MiB", "1.5GB".
int64_t parse_bytes(std::string_view text, int64_t most);

/// Text that parse_quantity reads back, to six digits.
std::string format_quantity(double value, Quantity quantity);

/// Formats a time for people: "812.3 us", "21.90 ms".
std::string format_time(Seconds time);
std::string format_nanoseconds(int64_t time);
/// Formats a size for people: "512 B", "64 MiB".
std::string format_bytes(double bytes);

}  // namespace fusesim
