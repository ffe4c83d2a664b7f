// Fetches an element-wise operation's inputs, all but the first, several rows before their use.
// A thread reads only what it has fetched itself, so no barrier is needed.
#pragma once

#include <algorithm>

#include "kernels/dense/cuda/hopper.cuh"
#include "kernels/dense/cuda/layer_strip.cuh"

namespace shoal {

template <typename Op, int kRows>
class InputRing {
 public:
  static constexpr int kDepth = kRows;
  static constexpr int kInputs = Op::kInputs - 1;
  using Memory = PackedGroup[kDepth][std::max(kInputs, 1)][kBlock];

  __device__ InputRing(const Op& op, Memory& memory) : op_(op), memory_(memory) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(read_once_));
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      if (op.input(i + 1).data != nullptr) continue;
      for (auto& slot : memory) slot[i][threadIdx.x] = {};
    }
  }

  // Call it kDepth times at first, and then after each Take, even if the place does not exist.
  __device__ __forceinline__ void Fetch(uint32_t row, uint32_t col, bool exists) {
    if (exists) {
#pragma unroll
      for (int i = 0; i < kInputs; ++i) {
        const Matrix& input = op_.input(i + 1);
        if (input.data == nullptr) continue;
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                         SharedOffset(&memory_[slot_][i][threadIdx.x])),
                     "l"(static_cast<const Bf16*>(input.data) +
                         (uint64_t{row} * uint32_t(input.stride) + col)),
                     "l"(read_once_)
                     : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    slot_ = slot_ + 1 < kDepth ? slot_ + 1 : 0;
  }

  // Waits for the oldest fetch.
  __device__ __forceinline__ void Take(ColumnGroup* inputs) const {
    asm volatile("cp.async.wait_group %0;" ::"n"(kDepth - 1) : "memory");
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      inputs[i] = PackedGroup(memory_[slot_][i][threadIdx.x]).Widen();
    }
  }

 private:
  const Op& op_;
  Memory& memory_;
  uint64_t read_once_;  // A policy by which these lines leave the L2 cache first.
  int slot_ = 0;
};

}  // namespace shoal
