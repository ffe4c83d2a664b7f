// One thread's share of a row, held in registers; see RowLayout.
#pragma once

#include <iterator>
#include <utility>

#include "kernels/embedding.h"
#include "kernels/runtime/dtype.h"

namespace shoal {

template <int kLayout>
struct RowFragment {
  static constexpr int kLanes = kRowLayouts[kLayout].lanes;
  static constexpr int kChunks = kRowLayouts[kLayout].chunks;
  static constexpr int kVector = kRowLayouts[kLayout].vector;
  static constexpr int kValues = kChunks * kVector;

  Floats<kVector> chunks[kChunks] = {};

  __device__ static int Column(int chunk) {
    return (chunk * kLanes + threadIdx.x % kLanes) * kVector;
  }

  // Columns from `dim` on read as zero.
  template <typename T>
  __device__ static RowFragment From(const T* row, int dim) {
    RowFragment fragment;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      if (Column(c) < dim) fragment.chunks[c] = LoadFloats<kVector>(row + Column(c));
    }
    return fragment;
  }

  template <typename T>
  __device__ void StoreTo(T* row, int dim) const {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      if (Column(c) < dim) StoreFloats(row + Column(c), chunks[c]);
    }
  }

  __device__ float& operator[](int i) { return chunks[i / kVector][i % kVector]; }
  __device__ float operator[](int i) const { return chunks[i / kVector][i % kVector]; }

  __device__ void AddScaled(float scale, const RowFragment& other) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) (*this)[i] += scale * other[i];
  }
};

// Calls visit.operator()<kLayout>() for the layout at `index`.
template <int kLayout = 0, typename Visitor>
void VisitRowLayout(int index, const Visitor& visit) {
  if (index == kLayout) return visit.template operator()<kLayout>();
  if constexpr (kLayout + 1 < std::size(kRowLayouts)) VisitRowLayout<kLayout + 1>(index, visit);
}

}  // namespace shoal
