#include "kernels/attention/work.h"

namespace shoal {
namespace {

KernelWork AttentionWork(const char* name, const AttentionInputs& in, int matrices, int products) {
  double tokens = 0;
  double pairs = 0;
  for (int32_t i = 0; i < in.sequences; ++i) {
    const double length = in.host_offsets == nullptr
                              ? static_cast<double>(in.queries.rows) / in.sequences
                              : in.host_offsets[i + 1] - in.host_offsets[i];
    tokens += length;
    pairs += length * (length + 1) / 2;
  }
  const auto cols = static_cast<double>(in.queries.cols);
  return {.name = name,
          .bytes = matrices * tokens * cols * static_cast<double>(SizeOf(in.queries.type)),
          .flops = 2 * products * pairs * cols,
          .arithmetic = in.queries.type == DType::kFp32 ? kFp32Products : kBf16Products};
}

}  // namespace

KernelWork WorkOf(const HstuAttentionForward& op) {
  return AttentionWork("HstuAttentionForward", op.inputs, /*matrices=*/4, /*products=*/2);
}

// Five products are the least. The two passes do seven, which is the price of a fixed order.
KernelWork WorkOf(const HstuAttentionBackward& op) {
  return AttentionWork("HstuAttentionBackward", op.inputs, /*matrices=*/7, /*products=*/5);
}

}  // namespace shoal
