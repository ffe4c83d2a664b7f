// Turns a request of whole columns into samples, with the code that decodes a Parquet file's.
#pragma once

#include <string>
#include <vector>

#include "io/formats/blocks/sample_block.h"
#include "io/formats/blocks/typed_column.h"
#include "io/formats/cells/column_names.h"

namespace shoal {

struct ColumnRequest {
  int64_t candidates = 0;
  // A next_item task's sequence may come twice: the shared history, then the candidates' items.
  std::vector<std::string> names;
  // Each has a row for each candidate, or one that all share. None is coded.
  std::vector<TypedColumn> columns;
};

// A shared column is decoded once.
class ColumnRequestDecoder {
 public:
  // `is_sequence` has an entry for each feature.
  ColumnRequestDecoder(DataSpec spec, std::vector<bool> is_sequence);

  // A bad value is kInvalidArgument, with its column and candidate. Too many are kOutOfRange.
  // The other methods then describe this request, which they no longer need.
  absl::Status Decode(const ColumnRequest& request);

  // Whether Histories gives any id, which the candidates' own samples then lack.
  bool has_history() const;
  // Makes `samples` the one sample of the shared histories.
  void Histories(Samples& samples) const;
  // At least as many as Append would add.
  int64_t CountIds(int64_t first, int64_t candidates) const;
  void Append(int64_t first, int64_t candidates, Samples& samples) const;

 private:
  absl::Status Locate(const std::vector<std::string>& names);
  bool TakesAdditions(size_t feature) const;
  absl::Status DecodeNumeric(const ColumnRequest& request);
  absl::Status DecodeFeature(const ColumnRequest& request, size_t feature);
  absl::Status CheckJoinedLengths(int64_t candidates) const;

  DataSpec spec_;
  const std::vector<bool> is_sequence_;
  // Clients mostly repeat their names, so the places of the last ones are kept.
  std::vector<std::string> names_;
  ColumnPlaces places_;
  std::vector<int> history_places_;  // By feature: the first of a column that came twice.
  SampleBlock own_;                  // A shared column has one row in it.
  std::vector<bool> is_shared_;      // By feature.
  SampleBlock histories_;
};

}  // namespace shoal
