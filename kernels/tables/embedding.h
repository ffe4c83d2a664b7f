// How the table kernels see one rank's tables, features and bags. All pointers are on the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/runtime/host_device.h"
#include "kernels/types.h"

namespace shoal {

inline constexpr int64_t kNoAddress = (int64_t{1} << 40) - 1;  // No kernel reads or writes it.
inline constexpr int64_t kInCache = int64_t{1} << 39;  // Marks an address as a slot of the cache.

// An address and a 24-bit tag in one word, packed by hand: nvcc splits bit-fields byte by byte.
class TaggedAddress {
 public:
  TaggedAddress() = default;
  SHOAL_HOST_DEVICE TaggedAddress(int64_t address, int32_t tag)
      : bits_(static_cast<uint64_t>(tag) << 40 | address) {}

  SHOAL_HOST_DEVICE int64_t address() const { return static_cast<int64_t>(bits_ & kNoAddress); }
  SHOAL_HOST_DEVICE int32_t tag() const { return static_cast<int32_t>(bits_ >> 40); }

 private:
  uint64_t bits_;
};

// A shard's storage. Kernels reach a row by its address, its index in these arrays. That is its id,
// unless a cache has redirected it.
struct alignas(16) TableView {
  std::byte* weights = nullptr;  // [address][block], each as in kernels/tables/stored_row.h
  int32_t block_dim = 0;
  int32_t block_bytes = 0;
  float* element_states = nullptr;  // [address][state][column]
  float* row_states = nullptr;      // [address][block]
  int32_t blocks = 0;
  float max_gradient = 0;
  DType storage = DType::kFp32;
  int32_t first_col = 0;
  std::byte* cached_weights = nullptr;

  int64_t first_row = 0;  // The shard's first row in the whole table.
  int64_t rows = 0;
  // Numbers the rows of all tables in one sequence, for sorting. A table with keys or negatives has
  // one more number after its rows, for all ids without a row.
  int64_t first_key = 0;
  uint64_t noise_key = 0;
  int32_t group = 0;       // Tables of a group share their launches.
  int32_t first_task = 0;  // Where the tasks of the group's lookup start.
  bool sums_gradients = false;
  bool redirected = false;  // Addresses are not row numbers; see RowGroups::run_rows.
  bool keyed = false;       // Its ids are keys; see kernels/keyed/find_keys.h.

  SHOAL_HOST_DEVICE int32_t dim() const { return blocks * block_dim; }
  SHOAL_HOST_DEVICE std::byte* Block(int64_t address, int block) const {
    return weights + (address * blocks + block) * block_bytes;
  }
  // Like Block, for the address of a looked-up id, which may be in the cache.
  SHOAL_HOST_DEVICE std::byte* LookedUp(int64_t address, int block) const {
    return (address < kInCache ? weights : cached_weights) +
           (address % kInCache * blocks + block) * block_bytes;
  }
};

// What the ids of a sequence stand for.
enum class IdRole : int32_t {
  kOccurrence,
  kMerged,  // Repeats were merged before they came here, and an id's weight is their number.
  kDrawn,   // Negatives, whose rows are set after the check of the ids. They have no weights.
};

struct FeatureView {
  int32_t table = 0;
  uint32_t column = 0;  // Where its first vector starts, in elements of the matrix of all vectors.
  Pooling pooling = Pooling::kSum;
  uint32_t stride = 0;  // Elements from one of its vectors to the next.
  // These two are for a sequence. Its rows count from the first id of that feature.
  int32_t rows_from = 0;
  IdRole role = IdRole::kOccurrence;

  SHOAL_HOST_DEVICE bool is_sequence() const { return pooling == Pooling::kNone; }
};

// Bag feature · samples + sample holds the positions [offsets[bag], offsets[bag + 1]).
struct Bags {
  const TableView* tables = nullptr;
  const FeatureView* features = nullptr;
  int32_t table_count = 0;
  int32_t feature_count = 0;
  int32_t samples = 0;
  const int32_t* offsets = nullptr;
  const float* id_weights = nullptr;  // By position; null if all are 1.

  SHOAL_HOST_DEVICE float WeightAt(int32_t position) const {
    return id_weights != nullptr ? id_weights[position] : 1;
  }
  SHOAL_HOST_DEVICE float WeightAt(const FeatureView& feature, int32_t position) const {
    return feature.role == IdRole::kOccurrence ? WeightAt(position) : 1;
  }
  SHOAL_HOST_DEVICE int32_t FirstIdOf(int32_t feature) const { return offsets[feature * samples]; }
  // What the sum over a bag is divided by.
  SHOAL_HOST_DEVICE float Divisor(const FeatureView& feature, int32_t bag) const {
    const bool mean = feature.pooling == Pooling::kMean;
    return mean ? static_cast<float>(offsets[bag + 1] - offsets[bag]) : 1;
  }
  // Where the vector of an id starts, in elements: that of its bag, or in a sequence its own.
  SHOAL_HOST_DEVICE uint32_t VectorStart(const FeatureView& feature, int32_t sample,
                                         int32_t position) const {
    const int32_t row = feature.is_sequence() ? position - FirstIdOf(feature.rows_from) : sample;
    return feature.column + static_cast<uint32_t>(row) * feature.stride;
  }
};

// How a GPU spreads a block of a row over threads: `lanes` of them hold `chunks` vectors each.
struct RowLayout {
  int lanes;
  int chunks;
  int vector;

  constexpr int max_dim() const { return lanes * chunks * vector; }
};

inline constexpr RowLayout kRowLayouts[] = {{4, 1, 4},   {8, 2, 4}, {16, 2, 4},  {32, 4, 4},
                                            {256, 4, 4}, {8, 4, 1}, {32, 16, 1}, {256, 16, 1}};

// The index of the best layout. `aligned`: the dim and the features' columns are multiples of 4.
constexpr int RowLayoutFor(int dim, bool aligned) {
  int index = 0;
  while (kRowLayouts[index].max_dim() < dim || (!aligned && kRowLayouts[index].vector > 1)) ++index;
  return index;
}

// Neighbouring tables that are alike in all that selects a kernel.
struct TableGroup {
  int32_t index = 0;
  int32_t first_table = 0;
  int32_t end_table = 0;
  int32_t first_task = 0;
  int32_t features = 0;  // The pooled ones.
  int layout = 0;
  int blocks = 0;
  DType storage = DType::kFp32;
  int32_t sequences = 0;
  int32_t first_sequence = 0;  // The numbers of those features lie in this range.
  int32_t end_sequence = 0;
};

}  // namespace shoal
