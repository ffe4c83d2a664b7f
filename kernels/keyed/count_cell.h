// Counts how often keys without a row have occurred, in bounded memory: a count-min sketch.
//
// The keys of one place share a cell. A key has one counter in each of the cell's words, and its
// count is the least of them. That is never too low, until it passes what a counter holds.
#pragma once

#include <cstdint>

#include "kernels/runtime/random.h"

namespace shoal {

struct alignas(16) CountCell {
  static constexpr int kWords = 4;
  static constexpr uint32_t kChoices = 16;  // The counters in a word, if they are narrowest.

  // Which of a word's counters is the key's, whatever their width; below kChoices.
  SHOAL_HOST_DEVICE static uint32_t ChoiceOf(uint64_t key, int word) {
    return Mix(~key) >> (4 * word) & (kChoices - 1);
  }

  uint32_t words[kWords];
};

// The counters of a word. They are as narrow as min_count allows, so that there are many.
class PackedCounters {
 public:
  SHOAL_HOST_DEVICE explicit PackedCounters(uint32_t min_count) {
    while (largest() < min_count) bits_ *= 2;
  }

  SHOAL_HOST_DEVICE uint32_t largest() const { return UINT32_MAX >> (32 - bits_); }
  SHOAL_HOST_DEVICE uint32_t Get(uint32_t word, uint32_t choice) const {
    return word >> Shift(choice) & largest();
  }
  // Returns the word with that counter at `count` or more, as far as it can hold that.
  SHOAL_HOST_DEVICE uint32_t Raise(uint32_t word, uint32_t choice, uint32_t count) const {
    const uint32_t held = count < largest() ? count : largest();
    const uint32_t before = Get(word, choice);
    return before < held ? word + ((held - before) << Shift(choice)) : word;
  }

 private:
  SHOAL_HOST_DEVICE uint32_t Shift(uint32_t choice) const { return 2 * choice & ~(bits_ - 1); }

  uint32_t bits_ = 2;
};

}  // namespace shoal
