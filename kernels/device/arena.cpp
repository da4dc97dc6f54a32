#include "fusesim/kernels/device/case.hpp"

namespace fusesim::kernels {

Matrix Arena::take(Pool& pool, Matrix shape) {
  constexpr int64_t page = 4096;
  // Operands that start at the same place in their pages would fight over the same sets of the cache.
  constexpr int64_t stagger = 768;
  const size_t bytes = divide_up(static_cast<int64_t>(shape.bytes()), page) * page + stagger;
  // The pool holds at least three operands, so those of one kernel never overlap.
  if (const size_t wanted = std::max(3 * cache_bytes_, 3 * bytes); wanted > pool.size) {
    outgrown_.push_back(std::move(pool.memory));
    pool.size = std::max(wanted, 2 * pool.size);
    pool.memory = kernels_.allocate(pool.size);
    pool.used = 0;
    // The pool is filled with random data: zeros would draw less power, and untouched pages would fault while timed.
    const Tensor pattern = host_tensor(1, (int64_t{1} << 18) + 64, shape.dtype);
    fill_random(pattern.view, 1);
    for (size_t at = 0; at < pool.size; at += pattern.view.bytes()) {
      kernels_.copy_and_wait(pattern.view.data, pool.memory.get() + at, std::min(pattern.view.bytes(), pool.size - at));
    }
  }
  if (pool.used + bytes > pool.size) pool.used = 0;
  shape.data = pool.memory.get() + pool.used;
  pool.used += bytes;
  return shape;
}

Matrix Arena::input(int64_t rows, int64_t columns, DType dtype) {
  return take(inputs_[dtype], packed(nullptr, rows, columns, dtype));
}

Matrix Arena::output(int64_t rows, int64_t columns, DType dtype) {
  return take(outputs_, packed(nullptr, rows, columns, dtype));
}

}  // namespace fusesim::kernels
