// The instructions of sm_90a that the warpgroup kernel uses: barriers in shared memory, the copy
// engine, and asynchronous products.
#pragma once

#include <cuda.h>

#include "kernels/cuda/w4a16/block.cuh"

namespace shoal::w4a16 {

// A phase ends when all arrivals have come, and all the bytes that they announced.
class PhaseBarrier {
 public:
  __device__ void Initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  __device__ void ArriveAndExpect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  __device__ void Wait(int parity) {
    asm volatile(
        "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

__device__ inline void CopyBulk(std::byte* to, const void* from, int bytes, PhaseBarrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedAddress(to)),
      "l"(from), "r"(bytes), "r"(done.address())
      : "memory");
}

// What lies outside the matrix arrives as zeros.
__device__ inline void CopyBox(std::byte* to, const CUtensorMap& matrix, int row, int col,
                               PhaseBarrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(SharedAddress(to)),
      "l"(&matrix), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

// For rows of 128 bytes with the 128-byte swizzle, which repeats every 1024 bytes.
__device__ inline uint64_t DescribeOperand(const std::byte* start) {
  return SharedAddress(start) >> 4 | 1ULL << 16 | 1024ULL >> 4 << 32 | 1ULL << 62;
}

__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void EndProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kUnfinished>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kUnfinished) : "memory");
}

// Keeps the compiler from moving a use of these registers across this point.
template <int kSums>
__device__ __forceinline__ void Pin(float (&sums)[kSums]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// The instruction names each register of its sums, so each width needs its own text.
#define SHOAL_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SHOAL_SUMS_8(i) SHOAL_SUMS_4(i), SHOAL_SUMS_4(i + 4)
#define SHOAL_SUMS_16(i) SHOAL_SUMS_8(i), SHOAL_SUMS_8(i + 8)
#define SHOAL_SUMS_32(i) SHOAL_SUMS_16(i), SHOAL_SUMS_16(i + 16)
#define SHOAL_SUMS_64(i) SHOAL_SUMS_32(i), SHOAL_SUMS_32(i + 32)
#define SHOAL_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define SHOAL_SECOND_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SHOAL_THIRD_16 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SHOAL_FOURTH_16 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SHOAL_NAMES_32 SHOAL_NAMES_16 SHOAL_SECOND_16
#define SHOAL_NAMES_64 SHOAL_NAMES_32 SHOAL_THIRD_16 SHOAL_FOURTH_16
#define SHOAL_WGMMA(samples, count, type, operands)                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #samples "k16.f32." type "." type              \
               " {" SHOAL_NAMES_##count "}, " operands ", 1, 1, 1, 0;"                            \
               : SHOAL_SUMS_##count(0)                                                            \
               : "r"(weights.registers[0]), "r"(weights.registers[1]), "r"(weights.registers[2]), \
                 "r"(weights.registers[3]), "l"(activations))
#define SHOAL_START_PRODUCT(samples, count, operands)                                             \
  template <typename T>                                                                           \
  __device__ __forceinline__ void StartProduct(float(&sums)[count], const WeightOperand& weights, \
                                               uint64_t activations) {                            \
    if constexpr (std::is_same_v<T, Fp16>) {                                                      \
      SHOAL_WGMMA(samples, count, "f16", operands);                                               \
    } else {                                                                                      \
      SHOAL_WGMMA(samples, count, "bf16", operands);                                              \
    }                                                                                             \
  }

// sums += weights · activationsᵀ for one step, by the four warps of a warpgroup together.
SHOAL_START_PRODUCT(32, 16, "{%16,%17,%18,%19}, %20")
SHOAL_START_PRODUCT(64, 32, "{%32,%33,%34,%35}, %36")
SHOAL_START_PRODUCT(128, 64, "{%64,%65,%66,%67}, %68")

}  // namespace shoal::w4a16
