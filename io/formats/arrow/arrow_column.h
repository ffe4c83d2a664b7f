// The columns of Arrow's record batches, which have the names and values that they would in
// Parquet.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "io/formats/blocks/typed_column.h"
#include "io/formats/data_file.h"

namespace shoal {

// A field, or a member of the structs and maps in it.
struct ArrowLeaf {
  ColumnInfo info;
  int field = 0;
  std::vector<int> members;  // Which to take of each struct on the way.
};

std::vector<ArrowLeaf> ListLeaves(const arrow::Schema& schema);

class ArrowColumn : public ColumnSource {
 public:
  // `leaf` outlives the column.
  explicit ArrowColumn(const ArrowLeaf& leaf) : leaf_(leaf) { column_.is_list = leaf.info.is_list; }

  int field() const { return leaf_.field; }

  // Goes on with the rows of the leaf's field in another batch, which has been validated.
  void Start(const std::shared_ptr<arrow::Array>& array);
  // Lets go of the batch, once all its rows are read.
  void Finish() { add_ = nullptr; }

  // Reads ahead, and says how many of the next `most` rows fit in `bytes`: at least one.
  int64_t RowsWithin(int64_t most, int64_t bytes);
  // In place of the three above: takes all rows of the leaf's field, before the first Read.
  void Append(const std::shared_ptr<arrow::Array>& array);
  // No more than RowsWithin has just allowed, or than were appended.
  absl::StatusOr<const TypedColumn*> Read(int64_t rows) override;

 private:
  // Adds the values of one element of an array to `column_`, and returns their number.
  using Adder = std::function<int32_t(int64_t)>;

  Adder AdderOf(const std::shared_ptr<arrow::Array>& array, size_t depth);
  template <typename List>
  Adder AdderOfList(const std::shared_ptr<arrow::Array>& array, size_t depth);

  const ArrowLeaf& leaf_;
  TypedColumn column_;
  Adder add_;
  int64_t next_row_ = 0;  // In the batch.
  int64_t rows_given_ = 0;
  absl::Status failure_;
};

}  // namespace shoal
