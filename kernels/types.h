// The choices that both a user of the library and the kernels name.
#pragma once

#include <cstdint>

namespace shoal {

// Tables may be stored in the first four. Vectors and dense layers are fp32 or bf16, and vectors
// may also travel between ranks in fp16.
enum class DType {
  kFp32,
  kBf16,
  kFp16,
  kInt8,    // A table's rows as 8-bit codes, with a scale and a bias for each block.
  kFp8,     // The codes of a product's operand, in E4M3 or E5M2.
  kByte,    // Raw bytes, such as the packed rows and the codes in a stored tensor.
  kUint32,  // This and the next are only for stored tensors, such as the keys of a table.
  kUint64,
};

enum class IdType { kInt32, kInt64 };

// With kNone, which only a config can name, the bag is a sequence: each id keeps its own vector.
enum class Pooling { kSum, kMean, kNone };

// What has happened to the keys of a table.
struct KeyCounts {
  int64_t keys = 0;      // The keys that have a row now.
  int64_t admitted = 0;  // Each time that a key got a row.
  int64_t evicted = 0;   // Each time that a key lost its row to another, before it had expired.
  int64_t refused = 0;   // Each step in which a key was due a row and found none.
  // Admissions of a key that had lately been evicted. It misses those that the index has forgotten.
  int64_t returned = 0;

  KeyCounts& operator+=(const KeyCounts& other) {
    keys += other.keys;
    admitted += other.admitted;
    evicted += other.evicted;
    refused += other.refused;
    returned += other.returned;
    return *this;
  }
  bool operator==(const KeyCounts& other) const = default;
};

}  // namespace shoal
