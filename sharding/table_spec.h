// The tables of a model and the features that read them, before any plan places them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/types.h"
#include "optim/optimizer.h"

namespace shoal {

inline constexpr int kMaxDim = 4096;
inline constexpr int64_t kMaxRows = (int64_t{1} << 40) - 1;
inline constexpr int64_t kMaxMinCount = 1'000'000'000;
inline constexpr int64_t kMaxTtlSteps = 2'000'000'000;

// Where a table's rows and their state are kept. It changes no result.
enum class Placement {
  kAuto,  // The planner chooses. Without one, kDevice.
  kDevice,
  kManaged,  // CUDA's unified memory, which must fit the GPU.
  kHost,     // Pinned host memory, read and updated in place.
  kCached,   // Pinned host memory, behind a cache of rows on the device.
};

constexpr bool IsInHostMemory(Placement placement) {
  return placement == Placement::kHost || placement == Placement::kCached;
}

struct TableSpec {
  std::string name;  // With the seed, it decides the initial values and the rounding noise.
  int64_t rows = 0;
  int dim = 0;
  float init_range = 0;  // Values start uniform in ±init_range.
  Optimizer optimizer;   // One of SparseRules(). Not read if the table is frozen.
  DType dtype = DType::kFp32;
  int column_blocks = 1;  // Divides dim. Means, norms and int8 scales are per block.
  bool trainable = true;
  Placement placement = Placement::kAuto;
  // The share of its rows that kCached holds; 0 lets the planner choose.
  double cache_fraction = 0;

  // Its ids are any 64-bit keys, each with a row of its own, and `rows` is the most that it keeps.
  bool keyed = false;
  int64_t min_count = 1;             // The occurrences in training before a key gets a row.
  std::optional<int64_t> ttl_steps;  // The steps without use before a key loses its row.
};

// The keys of a table that have a row. Keys that are hashes come in rising order.
struct HeldKeys {
  std::vector<uint64_t> keys;
  std::vector<uint32_t> idle_steps;  // 0 for a key of the last step.
  std::vector<int64_t> rows;         // They differ from run to run, which changes no result.
};

// How often the keys without a row have occurred, as the cells of a count-min sketch that are not
// 0.
struct IdSketch {
  int64_t rows = 0;  // This and min_count are those of the table that counted.
  int64_t min_count = 1;
  std::vector<int64_t> places;  // By cell, rising.
  std::vector<uint32_t> words;  // [cell][4]
};

enum class TablePart {
  kWeights,        // [row][dim], in fp32 however they are stored.
  kElementState0,  // [row][dim]: the rule's m, or its v if it has no m.
  kElementState1,  // [row][dim]: the v beside an m.
  kRowState,       // [row][column block]
};

// Many features may share a table.
struct FeatureSpec {
  int table = 0;
  Pooling pooling = Pooling::kSum;
};

}  // namespace shoal
