// Hashes a sample's inputs into a key of 64 bits, one launch for each feature.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/dense/row_ops.h"
#include "kernels/runtime/random.h"

namespace shoal {

// The key of padding, and of a blank sample, such as a skipped row: it has no weight and no id.
inline constexpr uint64_t kNoInputs = 0;

// The arrays that it reads may be in staging memory.
struct HashInputs : RowOp<HashInputs> {
  int64_t samples = 0;
  int64_t real_samples = 0;
  const float* sample_weights = nullptr;
  const int32_t* lengths = nullptr;  // [feature][sample], of all features.
  int64_t features = 0;
  // A sample has the elements between two offsets, or without offsets `width` of them. An element
  // is an id, a number, or both.
  const int32_t* offsets = nullptr;
  int64_t width = 0;
  const int64_t* ids = nullptr;
  const float* numbers = nullptr;
  bool restart = false;  // Otherwise the keys are carried on.
  uint64_t* keys = nullptr;

  // All NaNs are one value, and so are both zeros.
  SHOAL_HOST_DEVICE static uint32_t BitsOf(float number) {
    return number != number ? ~0U : number == 0 ? 0U : std::bit_cast<uint32_t>(number);
  }

  SHOAL_HOST_DEVICE bool IsBlank(int64_t sample) const {
    if (sample >= real_samples) return true;
    bool blank = sample_weights != nullptr && sample_weights[sample] == 0;
    for (int64_t i = 0; blank && i < features; ++i) blank = lengths[i * samples + sample] == 0;
    return blank;
  }

  RowGrid grid() const { return {DType::kFp32, samples, 1, 1}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t sample, int /*part*/, RowLanes /*lanes*/) const {
    const int64_t begin = offsets != nullptr ? offsets[sample] : sample * width;
    const int64_t end = offsets != nullptr ? offsets[sample + 1] : begin + width;
    uint64_t key = RandomBits(restart ? 0 : keys[sample], end - begin);
    for (int64_t i = begin; i < end; ++i) {
      if (ids != nullptr) key = Mix(key ^ static_cast<uint64_t>(ids[i]));
      if (numbers != nullptr) key = Mix(key ^ BitsOf(numbers[i]));
    }
    keys[sample] = IsBlank(sample) ? kNoInputs : key == kNoInputs ? key + 1 : key;
  }
};

}  // namespace shoal
