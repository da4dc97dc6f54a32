#include "fusesim/kernels/device/local_work.hpp"

namespace fusesim::kernels {

Matrix LocalWork::kept(const void* owner, int number, int64_t rows, int64_t columns, DType dtype) {
  Tensor& tensor = kept_[{owner, number}];
  if (!tensor.memory) tensor = kernels_.tensor(rows, columns, dtype);
  return tensor.view;
}

template <typename Word>
Word* LocalWork::uploaded(std::span<const Word> words) {
  static_assert(sizeof(Word) == bytes_of(DType::int32));
  if (words.empty()) return nullptr;
  const bool is_new = !kept_.contains({words.data(), 0});
  const Matrix copy = kept(words.data(), 0, 1, std::ssize(words), DType::int32);
  if (is_new) kernels_.copy_and_wait(words.data(), copy.data, copy.bytes());
  return reinterpret_cast<Word*>(copy.data);
}

void LocalWork::run(const Gemm& gemm) {
  for (const Product& product : gemm.products) {
    if (product.out.empty()) continue;
    Operand input{view_(product.input)};
    if (gemm.scale != 1) input.scales = {uploaded<float>({&gemm.scale, 1}), input.values.rows, input.values.columns};
    kernels_.gemm(input, {view_(product.weight)}, view_(product.out));
  }
}

void LocalWork::run(const Sum& sum) {
  std::vector<Matrix> terms(sum.terms.size());
  std::ranges::transform(sum.terms, terms.begin(), view_);
  kernels_.sum(terms, view_(sum.out));
}

void LocalWork::run(const Gather& gather) {
  if (gather.out.empty()) return;
  kernels_.gather(view_(gather.source), {uploaded<int32_t>(gather.rows), uploaded<float>(gather.factors), gather.width},
                  view_(gather.out));
}

void LocalWork::run(const ResidualNorm& norm) {
  if (norm.out.empty()) return;
  kernels_.residual_norm({view_(norm.input), view_(norm.residual), view_(norm.weight), norm.epsilon,
                          view_(norm.residual_out), view_(norm.out)});
}

void LocalWork::run(const SwiGlu& swiglu) {
  if (swiglu.out.empty()) return;
  const Matrix input = view_(swiglu.input);
  const Matrix out = view_(swiglu.out);
  const Matrix wide = input.dtype == out.dtype ? out : kept(&swiglu, 0, out.rows, out.columns, input.dtype);
  kernels_.swiglu(input.box({0, out.rows}, {0, out.columns}), input.box({0, out.rows}, {out.columns, input.columns}),
                  wide);
  if (wide.data != out.data) kernels_.convert(wide, out);
}

void LocalWork::run(const Quantise& quantise) {
  if (quantise.out.empty()) return;
  kernels_.quantise(view_(quantise.input), view_(quantise.out),
                    {floats_of(view_(quantise.scales)), 1, quantise.out.columns.size()});
}

void LocalWork::transpose_into(const Matrix& input, const Matrix& out) {
  for (int64_t column = 0; !input.empty() && column < input.columns; ++column)
    kernels_.convert(input.box({0, input.rows}, {column, column + 1}),
                     packed(out.at(column), input.rows, 1, out.dtype));
}

void LocalWork::run(const Rescale& rescale) {
  if (rescale.out.empty()) return;
  const Matrix input = view_(rescale.input);
  const Matrix scales = view_(rescale.scales);
  kernels_.dequantise(
      {input, {floats_of(scales), divide_up(input.rows, scales.rows), divide_up(input.columns, scales.columns)}},
      view_(rescale.out));
}

void LocalWork::run(const HostFunction& function) {
  std::vector<Doubles> inputs;
  for (const Region& region : function.inputs) {
    Doubles& values = inputs.emplace_back();
    for (int64_t row = 0; !region.empty() && row < region.rows.size(); ++row) {
      const Tensor own = kernels_.download(view_(region).with_rows({row, row + 1}));
      for (int64_t column = 0; column < own.view.columns; ++column) values.push_back(value_at(own.view, 0, column));
    }
  }
  const std::vector<Doubles> results = function.evaluate(inputs);
  for (size_t index = 0; index < results.size(); ++index) {
    const Matrix out = view_(function.outputs[index]);
    const Tensor own = host_tensor(1, out.columns, out.dtype);
    for (int64_t row = 0; !out.empty() && row < out.rows; ++row) {
      for (int64_t column = 0; column < out.columns; ++column)
        set_value(own.view, 0, column, results[index][row * out.columns + column]);
      kernels_.copy_and_wait(own.view.data, out.at(row), own.view.bytes());
    }
  }
}

Matrix LocalWork::after_scaling(const Transfer& transfer, const Matrix& values) {
  if (values.empty()) return values;
  const Matrix codes = kept(&transfer, 0, values.rows, values.columns, transfer.dtype);
  const Matrix factors = kept(&transfer, 1, values.rows, divide_up(values.columns, transfer.scale_block), DType::fp32);
  const Matrix wide = kept(&transfer, 2, values.rows, values.columns, DType::fp32);
  const Matrix result = kept(&transfer, 3, values.rows, values.columns, values.dtype);
  const Scales scales{floats_of(factors), 1, transfer.scale_block};
  kernels_.quantise(values, codes, scales);
  kernels_.dequantise({codes, scales}, wide);
  kernels_.convert(wide, result);
  return result;
}

}  // namespace fusesim::kernels
