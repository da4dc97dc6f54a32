#pragma once

namespace fusesim {

/// Among a query's options, this times every rank with the largest share however few the ranks are, so that it folds.
struct Padding {
  bool is_wanted = false;
};

}  // namespace fusesim
