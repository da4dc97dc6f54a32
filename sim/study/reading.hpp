#pragma once

namespace fusesim {

/// A value with its 80% interval.
struct Reading {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// A rate is the inverse of a time, and so is its interval.
Reading rate_reading(double rate, const Reading& time);

/// Exposed communication as a share of the time, with the computation fixed. The exposed time is as uncertain as the
/// whole time is in proportion, or takes up all the doubt about the speed-up, whichever is more.
Reading exposed_reading(double share, const Reading& time, const Reading& speedup);

}  // namespace fusesim
