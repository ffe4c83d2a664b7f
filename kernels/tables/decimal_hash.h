// The XXH3-64 hash, with seed 0, of an integer's decimal text: what the readers make of that id.
// xxHash's own code does not run on a GPU, so these are its rules for texts of up to 32 bytes.
#pragma once

#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

class DecimalHash {
 public:
  SHOAL_HOST_DEVICE static uint64_t Of(int64_t id) { return DecimalHash(id).Hash(); }

 private:
  static constexpr int kRoom = 20;  // A sign and 19 digits.
  // The first words of XXH3's default secret.
  static constexpr uint64_t kSecret0 = 0xbe4ba423396cfeb8;
  static constexpr uint64_t kSecret1 = 0x1cad21f72c81017c;
  static constexpr uint64_t kSecret2 = 0xdb979083e96dd4de;
  static constexpr uint64_t kSecret3 = 0x1f67b3b7a4a44072;
  static constexpr uint64_t kSecret4 = 0x78e5c0cc4ee679cb;
  static constexpr uint64_t kSecret5 = 0x2172ffcc7dd05a82;
  static constexpr uint64_t kSecret6 = 0x8e2443f7744608b8;

  SHOAL_HOST_DEVICE explicit DecimalHash(int64_t id) {
    uint64_t left = id < 0 ? 0 - static_cast<uint64_t>(id) : id;
    do {
      text_[kRoom - ++size_] = static_cast<uint8_t>('0' + left % 10);
      left /= 10;
    } while (left > 0);
    if (id < 0) text_[kRoom - ++size_] = '-';
  }

  // The little-endian number in so many bytes of the text.
  SHOAL_HOST_DEVICE uint64_t Read(int first, int bytes = 8) const {
    uint64_t word = 0;
    while (bytes-- > 0) word = word << 8 | text_[kRoom - size_ + first + bytes];
    return word;
  }

  SHOAL_HOST_DEVICE static uint64_t Fold(uint64_t a, uint64_t b) {
    const __uint128_t product = __uint128_t{a} * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  SHOAL_HOST_DEVICE static uint64_t Avalanche(uint64_t h) {
    h = (h ^ h >> 37) * 0x165667919e3779f9;
    return h ^ h >> 32;
  }

  SHOAL_HOST_DEVICE uint64_t Hash() const {
    const auto size = static_cast<uint64_t>(size_);
    if (size <= 3) {
      uint64_t h = Read(size_ / 2, 1) << 24 | Read(0, 1) << 16 | size << 8 | Read(size_ - 1, 1);
      h ^= static_cast<uint32_t>(kSecret0 ^ kSecret0 >> 32);
      h = (h ^ h >> 33) * 0xc2b2ae3d27d4eb4f;
      h = (h ^ h >> 29) * 0x165667b19e3779f9;
      return h ^ h >> 32;
    }
    if (size <= 8) {
      constexpr uint64_t kFactor = 0x9fb21c651e98df25;
      uint64_t h = (Read(0, 4) << 32 | Read(size_ - 4, 4)) ^ kSecret1 ^ kSecret2;
      h = (h ^ (h << 49 | h >> 15) ^ (h << 24 | h >> 40)) * kFactor;
      h = (h ^ ((h >> 35) + size)) * kFactor;
      return h ^ h >> 28;
    }
    if (size <= 16) {
      const uint64_t low = Read(0) ^ kSecret3 ^ kSecret4;
      const uint64_t high = Read(size_ - 8) ^ kSecret5 ^ kSecret6;
      uint64_t reversed = 0;
      for (int byte = 0; byte < 8; ++byte) reversed = reversed << 8 | (low >> 8 * byte & 0xff);
      return Avalanche(size + reversed + high + Fold(low, high));
    }
    return Avalanche(size * 0x9e3779b185ebca87 + Fold(Read(0) ^ kSecret0, Read(8) ^ kSecret1) +
                     Fold(Read(size_ - 16) ^ kSecret2, Read(size_ - 8) ^ kSecret3));
  }

  uint8_t text_[kRoom] = {};
  int size_ = 0;
};

}  // namespace shoal
