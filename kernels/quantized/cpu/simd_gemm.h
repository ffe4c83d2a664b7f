// The member `simd` of kernels/quantized/quantized_family.h.
#pragma once

#include "kernels/quantized/quantized_gemm.h"

namespace shoal {

// Sums in fp32, from the exact weights, and in one order whatever the batch. So no bit of a
// sample's result depends on the other samples, on its place among them or on the threads.
void MultiplyCodes(const QuantizedGemm& gemm);

// Adds the bias to `count` sums of one sample, from the output `first` on, and stores them.
void StoreSums(const QuantizedGemm& gemm, int64_t row, int64_t first, int64_t count,
               const float* sums);

}  // namespace shoal
