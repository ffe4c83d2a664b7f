// Instructions of sm_90a: barriers in shared memory, the copy engine, and asynchronous products.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace shoal {

__device__ inline uint32_t SharedOffset(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Unlike a test of threadIdx, these two let the compiler keep a copy's operands in the registers
// that a warp shares, where the copy engine takes them from.
__device__ inline int WarpOfBlock() { return __shfl_sync(0xffffffff, threadIdx.x / 32, 0); }
// For a whole warp; true in one lane.
__device__ inline bool ElectLane() {
  uint32_t elected = 0;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.b32 %0, 1, 0, one;\n}"
               : "=r"(elected));
  return elected != 0;
}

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
  // At this barrier's twin in a block of the cluster.
  __device__ void ArriveIn(int block) {
    asm volatile(
        "{\n.reg .b32 twin;\nmapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin];\n}" ::"r"(address()),
        "r"(block)
        : "memory");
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
  __device__ uint32_t address() const { return SharedOffset(&state_); }

 private:
  uint64_t state_;
};

__device__ inline void CopyBulk(std::byte* to, const void* from, int bytes, PhaseBarrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedOffset(to)),
      "l"(from), "r"(bytes), "r"(done.address())
      : "memory");
}

// What lies outside the matrix arrives as zeros.
__device__ inline void CopyBox(std::byte* to, const CUtensorMap& matrix, int row, int col,
                               PhaseBarrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(SharedOffset(to)),
      "l"(&matrix), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

// Only the first `rows` of the box's kRows are read, and the others arrive as zeros.
template <int kRows>
__device__ void CopyPartialBox(std::byte* to, const CUtensorMap& matrix, int row, int rows, int col,
                               PhaseBarrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(SharedOffset(to)),
      "l"(&matrix), "r"(col), "r"(kRows - rows), "r"(row + rows), "r"(done.address())
      : "memory");
}

// Copies the box to that place and barrier in each block of the cluster with a bit in `blocks`.
__device__ inline void CopyBoxToBlocks(std::byte* to, const CUtensorMap& matrix, int row, int col,
                                       PhaseBarrier& done, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedOffset(to)),
      "l"(&matrix), "r"(col), "r"(row), "r"(done.address()), "h"(blocks)
      : "memory");
}

// For all threads of the cluster. After it, they may use each other's barriers. It orders no other
// access.
__device__ inline void SyncCluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;\n"
      "barrier.cluster.wait;" ::
          : "memory");
}

// For rows of 128 or 64 bytes with the swizzle of that size, which repeats every eight rows. Where
// the rows lie across the sum, the operand continues in a box that starts `box_bytes` later.
template <uint64_t kRowBytes = 128>
__device__ uint64_t DescribeOperand(const std::byte* start, uint64_t box_bytes = 16) {
  const uint32_t in_block = SharedOffset(start) & 0x3ffff;  // Above is its rank in the cluster.
  constexpr uint64_t kSwizzle = kRowBytes == 128 ? 1 : 2;
  return in_block >> 4 | box_bytes >> 4 << 16 | 8 * kRowBytes >> 4 << 32 | kSwizzle << 62;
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
  for (int i = 0; i < kSums; ++i) asm volatile("" : "+f"(sums[i])::"memory");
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

}  // namespace shoal
