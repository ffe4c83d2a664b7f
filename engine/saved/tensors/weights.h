// Finds and reads a model's weights in a checkpoint or an export.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/saved/saved_model.h"
#include "io/store/store.h"
#include "kernels/tables/packed_rows.h"
#include "sharding/table_spec.h"
#include "sharding/tables/table_rules.h"

namespace shoal {

// A tensor's type and shape in a model whose dense layers are stored as fp32, bf16 or int4.
StoredTensor AsStoredTensor(const DenseTensor& tensor, Precision dense, int group);

// Fails unless the store has the tensor, with this type and shape.
absl::StatusOr<const StoredTensor*> FindTensor(const TensorStore& store, const std::string& name,
                                               DType type, int64_t rows, int64_t cols);

// Fills `rows` with the tensor's from `first_row` on, however they are cut. `rows` has the tensor's
// type or is fp32, and then int8 codes become their numbers.
absl::Status ReadRows(TensorStore& store, const StoredTensor& tensor, int64_t first_row,
                      const Matrix& rows);

// The tensor that holds a table in an export.
StoredTensor ExportedTableTensor(const TableSpec& table, RowType type);

// Reads a saved table as whole fp32 rows, whatever its type and however it is cut.
class TableReader {
 public:
  struct Rows {
    int64_t count = 0;
    const float* values = nullptr;
    const std::byte* packed = nullptr;  // Set only if there is a packed_type().
  };

  // Checks the table's tensors. Memory is taken by the first Read.
  static absl::StatusOr<TableReader> Open(TensorStore& store, const TableSpec& table);

  // Those of a keyed table go with its stored keys (keyed_tensors.h), and may be none.
  int64_t rows() const { return weight_->rows; }
  std::optional<RowType> packed_type() const { return packed_type_; }

  // Returns 1 to `most` rows, valid until the next call. Reading in order is quickest.
  absl::StatusOr<Rows> Read(int64_t first_row, int64_t most);

 private:
  explicit TableReader(TensorStore& store) : store_(&store) {}
  absl::Status MoveWindow(int64_t first_row);
  absl::Status ApplyScales(int64_t first_row, const Matrix& codes);

  TensorStore* store_;
  int dim_ = 0;
  std::optional<RowType> packed_type_;
  const StoredTensor* weight_ = nullptr;
  const StoredTensor* scale_ = nullptr;  // Only a checkpoint's int8 table has scale_ and bias_.
  const StoredTensor* bias_ = nullptr;

  int64_t window_first_ = 0;
  int64_t window_rows_ = 0;
  std::vector<float> values_;
  std::vector<std::byte> packed_;
};

// How far stored values lie from those that they stand for.
class RoundingError {
 public:
  void Add(const float* exact, const float* stored, int64_t count) {
    double errors = 0;
    double values = 0;
    double largest = largest_;
#pragma omp simd reduction(+ : errors, values) reduction(max : largest)
    for (int64_t i = 0; i < count; ++i) {
      const double error = std::abs(double{stored[i]} - exact[i]);
      errors += error * error;
      values += double{exact[i]} * exact[i];
      largest = error > largest ? error : largest;
    }
    squared_errors_ += errors;
    squared_values_ += values;
    largest_ = largest;
  }

  // The RMS error over the RMS value.
  double relative_rms() const {
    return squared_values_ == 0 ? 0 : std::sqrt(squared_errors_ / squared_values_);
  }
  double largest() const { return largest_; }

 private:
  double squared_errors_ = 0;
  double squared_values_ = 0;
  double largest_ = 0;
};

// Fills `out` with the rows of `tensor` from `first_row` on, and adds what that changes to `error`.
// `out` is fp32 or bf16, or with `group` the bytes of packed rows. A model that computes with 4-bit
// weights gives its very codes for its own group, and otherwise what they stand for.
absl::Status ReadDenseRows(const SavedModel& model, const DenseTensor& tensor, int64_t first_row,
                           std::optional<int> group, const Matrix& out, RoundingError& error);

}  // namespace shoal
