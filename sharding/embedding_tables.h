// Shoal's tables on one device, for use inside another trainer. See docs/reference/libraries.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "sharding/table_spec.h"

namespace shoal {

// A step is Forward, optionally WeightGradient, then Backward. Pointers are in the device's memory
// unless noted. On a GPU these three only queue their work. Call from one thread at a time;
// the CPU computes with as many threads as OpenMP gives that one.
class EmbeddingTables {
 public:
  struct Options {
    std::vector<TableSpec> tables;
    std::vector<FeatureSpec> features;
    int64_t max_samples = 0;
    // Pooled vectors are [sample][width()], the features side by side in their order. Otherwise
    // there is one vector per id, [id][width()], and all tables need the same dim.
    bool pooled = true;
    uint64_t seed = 0;
    std::optional<int> gpu;       // Empty for the CPU. It must be the current device in each call.
    void* cuda_stream = nullptr;  // The cudaStream_t that the work is ordered on.
  };

  // The bags of a batch. The arrays must stay as they are until its last call has run.
  struct Ids {
    int64_t samples = 0;               // From 1 to max_samples.
    const int32_t* lengths = nullptr;  // [feature][sample]
    int64_t count = 0;                 // The sum of the lengths.
    const void* ids = nullptr;         // Table rows or keys, bag after bag.
    IdType type = IdType::kInt64;
    const float* weights = nullptr;  // One per id, or null.
  };

  using Part = TablePart;

  static absl::StatusOr<std::unique_ptr<EmbeddingTables>> Create(const Options& options);
  EmbeddingTables(const EmbeddingTables&) = delete;
  EmbeddingTables& operator=(const EmbeddingTables&) = delete;
  ~EmbeddingTables();

  int64_t width() const;

  // `vectors` is fp32 or bf16, and aligned to 16 bytes, as are the gradients below. Without
  // `for_backward` the sort that Backward needs is saved, and keyed tables admit and count nothing.
  //
  // An id out of range counts as a row of zeros, and lengths that are negative or do not add up to
  // `count` leave `vectors` unwritten. Either way Backward updates nothing for that batch, and the
  // next Forward or Synchronize returns the error and does nothing else.
  absl::Status Forward(const Ids& ids, void* vectors, DType type, bool for_backward = true);

  // The gradient of each id's weight, from the gradient of the vectors. Call it before Backward.
  absl::Status WeightGradient(const void* gradient, DType type, float* weight_gradient);

  // Updates the rows of the last Forward, once. `lr_factor` scales every learning rate.
  absl::Status Backward(const void* gradient, DType type, float lr_factor = 1);

  absl::Status Synchronize();

  // These copy whole rows to and from host memory, and wait for the work before them.
  absl::StatusOr<std::vector<float>> Read(int table, Part part, int64_t first_row, int64_t rows);
  // Rounds weights to the nearest stored value, and refuses all if one cannot be stored.
  absl::Status Write(int table, Part part, int64_t first_row, std::span<const float> values);

  // The weights as they are stored. Save and restore these: an int8 row that goes through fp32 may
  // come back with another scale.
  absl::StatusOr<std::vector<std::byte>> ReadStored(int table, int64_t first_row, int64_t rows);
  absl::Status WriteStored(int table, int64_t first_row, std::span<const std::byte> bytes);

  // These five are for keyed tables, and wait too. To restore one, give it its keys, write each
  // key's values and state to the row that it gets, and give it its sketch.
  absl::StatusOr<HeldKeys> ReadKeys(int table);
  // Replaces all keys. Returns the row of each, or -1 if it has expired or lost to younger keys.
  absl::StatusOr<std::vector<int64_t>> WriteKeys(int table, std::span<const uint64_t> keys,
                                                 std::span<const uint32_t> idle_steps);
  absl::StatusOr<IdSketch> ReadSketch(int table);
  absl::Status WriteSketch(int table, const IdSketch& sketch);
  absl::StatusOr<KeyCounts> CountKeys(int table);

  // What the last Backward left for a table with the rule "dense_gradient", in device memory.
  struct DenseGradient {
    const float* values;  // [row][dim]; zeros where a row did not occur.
    const float* marks;   // [row][column block]; 1 where a row occurred, else 0.
  };
  absl::StatusOr<DenseGradient> GradientOf(int table) const;

  // The Backward calls so far. Rules and rounding noise depend on it, so restore it with the state.
  int64_t steps() const;
  void set_steps(int64_t steps);

  // Updates of a row's block that were not stored, because a result was not finite. It waits.
  absl::StatusOr<int64_t> DroppedUpdates();

 private:
  struct State;
  explicit EmbeddingTables(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace shoal
