#pragma once

#include <string>

#include "fusesim/kernels/device/kernels.hpp"

// The CPU's memory-bound kernels, each in the best instruction set that the processor has. device/kernels.hpp says what
// they do.

namespace fusesim::kernels::vectorised {

void sum(std::span<const Matrix> terms, const Matrix& out);
void residual_norm(const Norm& problem);
void permute(const Matrix& input, const int32_t* sources, const Matrix& out);
void swiglu(const Matrix& gate, const Matrix& up, const Matrix& out);
void quantise(const Matrix& input, const Matrix& out, const Scales& scales);
/// `out` is fp32.
void dequantise(const Operand& operand, const Matrix& out);
/// `scores` and `out` are fp32.
void softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out);

/// The name of the instruction set in use, such as "AVX2".
std::string instruction_set();

/// Calls `action` once with each instruction set that was compiled and that the processor has.
void with_each_instruction_set(const std::function<void()>& action);

}  // namespace fusesim::kernels::vectorised
