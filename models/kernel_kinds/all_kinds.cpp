#include "fusesim/models/kernel_kinds/all_kinds.hpp"
#include "fusesim/models/kernel_kinds/recurrence.hpp"
#include "fusesim/models/kernel_kinds/sparse_attention.hpp"

namespace fusesim {
namespace {

template <typename Kind>
void add_figures_of(FigureTable& table) {
  if constexpr (requires { Kind::add_figures(table); }) Kind::add_figures(table);
}

template <typename... Kinds>
void add_figures_of_each(FigureTable& table, std::type_identity<std::variant<Kinds...>> /*unused*/) {
  (add_figures_of<Kinds>(table), ...);
}

}  // namespace

void add_kernel_figures(FigureTable& table) {
  add_figures_of_each(table, std::type_identity<KernelOr<>>{});
  add_sparse_attention_figures(table);
  add_recurrent_figures(table);
  add_pointwise_figures(table);
}

}  // namespace fusesim
