// Each pass counts the digits of every tile, adds up the counts, and moves the keys. A digit has up
// to 9 bits, so 134M rows take three passes where CUB takes four, and no block waits for another.
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/key_sort.h"

namespace shoal {
namespace {

constexpr int kDigitBits = 9;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kKeysPerThread = 16;
constexpr int kTileKeys = kBlock * kKeysPerThread;
constexpr int kSortWarps = kBlock / kWarp;
static_assert(kDigits == 2 * kBlock);

struct SortPass {
  const uint64_t* from;
  uint64_t* to;
  int32_t* totals;  // By digit.
  int32_t* counts;  // [digit][tile]; once added up, of the tiles before.
  int32_t count;
  int tiles;
  int shift;
  int mask;
  const int32_t* exact_count;

  __device__ int DigitOf(uint64_t key) const { return static_cast<int>(key >> shift) & mask; }
  __device__ int32_t& CountOf(int digit, int tile) const { return counts[digit * tiles + tile]; }
  __device__ int Keys() const { return exact_count != nullptr ? min(*exact_count, count) : count; }
  // Not above 0 for a block without keys.
  __device__ int KeysInTile() const { return min(kTileKeys, Keys() - int(blockIdx.x) * kTileKeys); }

  // A warp's keys are neighbours. Past the end they are all ones, which sorts them last.
  __device__ void LoadTile(uint64_t (&keys)[kKeysPerThread]) const {
    const int first = threadIdx.x / kWarp * kWarp * kKeysPerThread + threadIdx.x % kWarp;
    const uint64_t* mine = from + blockIdx.x * kTileKeys + first;
    const int left = KeysInTile() - first;
#pragma unroll
    for (int k = 0; k < kKeysPerThread; ++k) keys[k] = k * kWarp < left ? mine[k * kWarp] : ~0ULL;
  }
};

// The sum of `value` over the block's earlier threads. A kernel may call this once.
template <typename T>
__device__ T SumOfEarlierThreads(T value) {
  __shared__ T by_warp[kSortWarps];
  const int lane = threadIdx.x % kWarp;
  T sum = value;
  for (int step = 1; step < kWarp; step *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, sum, step);
    if (lane >= step) sum += earlier;
  }
  if (lane == kWarp - 1) by_warp[threadIdx.x / kWarp] = sum;
  __syncthreads();
  for (int warp = 0; warp < kSortWarps; ++warp) {
    if (warp < threadIdx.x / kWarp) sum += by_warp[warp];
  }
  return sum - value;
}

// The last tile's padding counts too, and comes after every real key.
__global__ void __launch_bounds__(kBlock) CountDigitsKernel(SortPass pass) {
  __shared__ int32_t counts[kDigits];
  if (pass.KeysInTile() <= 0) return;
  uint64_t keys[kKeysPerThread];
  pass.LoadTile(keys);
  for (int digit = threadIdx.x; digit < kDigits; digit += kBlock) counts[digit] = 0;
  __syncthreads();
#pragma unroll
  for (const uint64_t key : keys) atomicAdd(&counts[pass.DigitOf(key)], 1);
  __syncthreads();
  for (int digit = threadIdx.x; digit < kDigits; digit += kBlock) {
    pass.CountOf(digit, blockIdx.x) = counts[digit];
  }
}

// A block owns one digit, and a thread some neighbouring tiles.
__global__ void __launch_bounds__(kBlock) AddCountsKernel(SortPass pass) {
  const int tiles = (max(pass.Keys(), 0) + kTileKeys - 1) / kTileKeys;
  const int share = (tiles + kBlock - 1) / kBlock;
  const int first = threadIdx.x * share;
  const int end = min(tiles, first + share);
  int32_t own = 0;
  for (int tile = first; tile < end; ++tile) own += pass.CountOf(blockIdx.x, tile);
  int32_t sum = SumOfEarlierThreads(own);
  for (int tile = first; tile < end; ++tile) {
    const int32_t count = pass.CountOf(blockIdx.x, tile);
    pass.CountOf(blockIdx.x, tile) = sum;
    sum += count;
  }
  if (threadIdx.x == kBlock - 1) pass.totals[blockIdx.x] = sum;
}

// Counts this key, and returns how many of the warp's keys before it have the same digit.
__device__ int RankInWarp(int digit, uint16_t* counts) {
  unsigned peers = kWholeWarp;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool set = (digit & 1 << bit) != 0;
    const unsigned others = __ballot_sync(kWholeWarp, set);
    peers &= set ? others : ~others;
  }
  const int earlier_peers = __popc(peers & ((1U << threadIdx.x % kWarp) - 1));
  const int before = counts[digit];
  __syncwarp();
  if (earlier_peers == 0) counts[digit] = before + __popc(peers);
  __syncwarp();
  return before + earlier_peers;
}

// A block sorts its tile in shared memory, so that the keys of a digit leave side by side.
__global__ void __launch_bounds__(kBlock, 4) MoveKeysKernel(SortPass pass) {
  __shared__ uint64_t sorted[kTileKeys];
  __shared__ __align__(4) uint16_t by_warp[kSortWarps][kDigits];  // Counts, and then places.
  __shared__ int32_t moves[kDigits];  // From a place in the tile to one in the output.
  if (pass.KeysInTile() <= 0) return;
  const int warp = threadIdx.x / kWarp;
  uint64_t keys[kKeysPerThread];
  pass.LoadTile(keys);
  for (int digit = threadIdx.x % kWarp; digit < kDigits; digit += kWarp) by_warp[warp][digit] = 0;
  __syncwarp();
  uint32_t ranks[kKeysPerThread / 2] = {};  // Two ranks share a register.
#pragma unroll
  for (int k = 0; k < kKeysPerThread; ++k) {
    ranks[k / 2] |= RankInWarp(pass.DigitOf(keys[k]), by_warp[warp]) << k % 2 * 16;
    // Without this, the compiler also keeps the digit and the parts of the rank, and spills.
    asm volatile("" : "+l"(keys[k]), "+r"(ranks[k / 2]));
  }
  __syncthreads();

  // A thread owns two digits, whose counts are the halves of a word.
  const int digit = 2 * threadIdx.x;
  const auto pair_of = [&](int w) { return reinterpret_cast<uint32_t*>(&by_warp[w][digit]); };
  const int32_t earlier_tiles[] = {pass.CountOf(digit, blockIdx.x),
                                   pass.CountOf(digit + 1, blockIdx.x)};
  const int32_t totals[] = {pass.totals[digit], pass.totals[digit + 1]};
  uint32_t counts = 0;
  for (int w = 0; w < kSortWarps; ++w) counts += *pair_of(w);
  const uint64_t starts = SumOfEarlierThreads(uint64_t(totals[0] + totals[1]) << 32 |
                                              ((counts & 0xffff) + (counts >> 16)));
  const auto in_tile = static_cast<int32_t>(starts);
  const int32_t second_in_tile = in_tile + (counts & 0xffff);
  const auto in_output = static_cast<int32_t>(starts >> 32);
  moves[digit] = in_output + earlier_tiles[0] - in_tile;
  moves[digit + 1] = in_output + totals[0] + earlier_tiles[1] - second_in_tile;
  uint32_t places = second_in_tile << 16 | in_tile;
  for (int w = 0; w < kSortWarps; ++w) {
    const uint32_t own = *pair_of(w);
    *pair_of(w) = places;
    places += own;
  }
  __syncthreads();

#pragma unroll
  for (int k = 0; k < kKeysPerThread; ++k) {
    sorted[by_warp[warp][pass.DigitOf(keys[k])] + (ranks[k / 2] >> k % 2 * 16 & 0xffff)] = keys[k];
  }
  __syncthreads();
  const int keys_in_tile = pass.KeysInTile();
#pragma unroll 4
  for (int i = threadIdx.x; i < keys_in_tile; i += kBlock) {
    pass.to[i + moves[pass.DigitOf(sorted[i])]] = sorted[i];
  }
}

}  // namespace

int64_t KeySort::ScratchBytes() const {
  return (1 + CeilDiv(count, kTileKeys)) * kDigits * sizeof(int32_t);
}

const uint64_t* KeySort::Run(CudaQueue& queue, uint64_t* keys, uint64_t* spare,
                             void* scratch) const {
  auto* totals = static_cast<int32_t*>(scratch);
  const auto tiles = static_cast<int>(CeilDiv(count, kTileKeys));
  for (int shift = low_bit; shift < high_bit && count > 0; std::swap(keys, spare)) {
    const int left = high_bit - shift;
    const auto bits = static_cast<int>(CeilDiv(left, CeilDiv(left, kDigitBits)));
    const SortPass pass = {keys,  spare, totals,          totals + kDigits, count,
                           tiles, shift, (1 << bits) - 1, exact_count};
    LaunchKernel(queue, "KeySort", CountDigitsKernel, tiles, kBlock, pass);
    LaunchKernel(queue, "KeySort", AddCountsKernel, kDigits, kBlock, pass);
    LaunchKernel(queue, "KeySort", MoveKeysKernel, tiles, kBlock, pass);
    shift += bits;
  }
  return keys;
}

}  // namespace shoal
