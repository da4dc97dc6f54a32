#pragma once

#include "fusesim/models/collectives/aiter.hpp"
#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/collectives/method_choice.hpp"

// The building blocks of the collective algorithms.

namespace fusesim {

/// The boxes of one buffer that travel as one message.
using Boxes = std::vector<Region>;

/// The blocks of `count` owners, `stride` apart from `first` on, with neighbours joined.
Boxes boxes_of(const Blocks& blocks, int first, int count, int stride = 1);

/// The same box in each of `buffers`.
std::vector<Region> box_in(const Region& box, const std::vector<Region>& buffers);

/// One call of a collective on one rank: it picks the method, pays the start-up, and appends the steps.
class Call {
 public:
  Call(Builder& builder, const Channel& channel, Collective collective, double elements);

  /// The buffer that peers read: `in`, or the one that AITER first copies it to.
  Region reachable(const Region& in);
  Blocks reachable(const Blocks& in);
  int most_steps() const { return channel_.most_steps; }
  const AiterPath& aiter() const { return aiter_; }

  Builder& builder() const { return b_; }
  const CollectiveCall& subject() const { return subject_; }
  const Method& method() const { return method_; }
  Algorithm algorithm() const { return method_.algorithm; }

  Placement hierarchy() const { return hierarchy_of(b_.system(), b_.placement()); }

  /// The call's own stream is lane 0.
  Stream lane(int index) const { return Stream{static_cast<int>(channel_.stream) + index}; }

  /// The transfer as this call's method moves it.
  Transfer by_method(Transfer transfer) const;

  void move(std::string_view label, Transfer transfer) { in_tiles(label, by_method(std::move(transfer))); }
  void wait(const Wait& wait) { b_.then(lane(0), "wait for peer", wait); }

  /// One message. It lands at the same boxes of `landing`, as their sum with the same boxes of `addends`.
  struct Message {
    int to = 0;
    Boxes boxes;
    std::optional<Region> landing;  ///< If absent, the message lands in the buffer that it left.
    std::vector<Region> addends;
    Flag arrived{};
    Striping striping = Striping::none;
    int times = 1;
  };
  void send(std::string_view label, const Message& message);

 private:
  void in_tiles(std::string_view label, Transfer transfer);

  Builder& b_;
  Channel channel_;
  CollectiveCall subject_;
  Method method_;
  AiterPath aiter_;
};

/// Returns once every rank's input may be read.
void await_inputs(Call& call);

// rings.cpp, halving.cpp, pat.cpp and tree.cpp define these. A reduction returns the buffers whose boxes, added to the
// input's, give the sum of the rank's own block. A gather begins with that block in place.

std::vector<Region> ring_reduce(Call& call, const Blocks& in);
void ring_gather(Call& call, const Blocks& out);

/// The block that a rank owns between the two halves of an all-reduce, which may choose any.
int hierarchical_block(Placement placement, int rank);
std::vector<Region> hierarchical_reduce(Call& call, const Blocks& in);
void hierarchical_gather(Call& call, const Blocks& out);

/// The block that a rank owns between an all-reduce's halving and doubling. This choice sends the largest messages to
/// the nearest ranks.
int halving_block(int ranks, int rank);
std::vector<Region> halving_reduce(Call& call, const Blocks& in);
void doubling_gather(Call& call, const Blocks& out);

std::vector<Region> pat_reduce(Call& call, const Blocks& in);
void pat_gather(Call& call, const Blocks& out);

void tree_all_reduce(Call& call, const Region& in, const Region& out);

}  // namespace fusesim
