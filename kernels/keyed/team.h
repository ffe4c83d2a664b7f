// The threads that work on one partition together: a GPU's thread block, or one CPU thread.
#pragma once

#include <cstdint>

#include "kernels/keyed/atomics.h"

namespace shoal {

struct Team {
  static constexpr int kBins = 256;

  // Scratch space that the whole team sees.
  struct Shared {
    int32_t bins[kBins];
    int32_t sum;
    uint32_t greatest;
  };

  int lane = 0;
  int lanes = 1;
  Shared* shared = nullptr;

  // All lanes call this and the functions below alike. After it, each sees what the others wrote.
  SHOAL_HOST_DEVICE static void Sync() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  // Calls visit(i, ticket) for each i below `count`, and syncs. Returns how often ticket() was
  // called, which gives each caller another number from 0 on.
  template <typename Visit>
  SHOAL_HOST_DEVICE int32_t Count(int32_t count, const Visit& visit) const {
    if (lane == 0) shared->sum = 0;
    Sync();
    const auto ticket = [this] { return Tally(&shared->sum); };
    for (int32_t i = lane; i < count; i += lanes) visit(i, ticket);
    return Publish(shared->sum);
  }

  // The greatest value(i) for i below `count`, or 0.
  template <typename Value>
  SHOAL_HOST_DEVICE uint32_t Greatest(int32_t count, const Value& value) const {
    uint32_t own = 0;
    for (int32_t i = lane; i < count; i += lanes) {
      const uint32_t other = value(i);
      own = other > own ? other : own;
    }
#ifdef __CUDA_ARCH__
    if (lane == 0) shared->greatest = 0;
    Sync();
    atomicMax(&shared->greatest, own);
    return Publish(shared->greatest);
#else
    return own;
#endif
  }

  // Selects the items that come first, by a radix search. The items that compete are those with an
  // order(i) of at most `high`, and no two have the same. Returns a bound that `least` to `most` of
  // those orders do not pass, or none of them if there are no more than `most`.
  template <typename Order>
  SHOAL_HOST_DEVICE __uint128_t BoundOfFirst(int32_t count, int32_t least, int32_t most,
                                             __uint128_t high, const Order& order) const {
    for (__uint128_t low = 0;;) {
      int shift = 0;
      while ((high - low) >> shift >= kBins) ++shift;
      for (int bin = lane; bin < kBins; bin += lanes) shared->bins[bin] = 0;
      Sync();
      for (int32_t i = lane; i < count; i += lanes) {
        const __uint128_t own = order(i);
        if (own >= low && own <= high) Tally(shared->bins + static_cast<int>((own - low) >> shift));
      }
      Sync();
      int bin = 0;
      int32_t before = 0;
      while (bin < kBins && before + shared->bins[bin] <= most) before += shared->bins[bin++];
      Sync();
      if (bin == kBins) return high;
      low += static_cast<__uint128_t>(bin) << shift;
      if (before >= least) return low - 1;
      const __uint128_t end_of_bin = low + (__uint128_t{1} << shift) - 1;
      high = end_of_bin < high ? end_of_bin : high;
      least -= before;
      most -= before;
    }
  }

  // Adds 1 to a word that only this team uses, and returns its value before.
  SHOAL_HOST_DEVICE static int32_t Tally(int32_t* word) {
#ifdef __CUDA_ARCH__
    return atomicAdd(word, 1);
#else
    return (*word)++;
#endif
  }

  // Makes a lane's earlier writes visible to the team before its later ones.
  SHOAL_HOST_DEVICE static void Fence() {
#ifdef __CUDA_ARCH__
    __threadfence_block();
#endif
  }

  // Reads a shared word once all lanes have added to it, and before any can reuse it.
  template <typename T>
  SHOAL_HOST_DEVICE static T Publish(const T& word) {
    Sync();
    const T value = word;
    Sync();
    return value;
  }
};

}  // namespace shoal
