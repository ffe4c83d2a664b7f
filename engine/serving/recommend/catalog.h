// The distinct candidates of `shoal recommend`, in the order of their files. Every rank has all
// their vectors, and the first also their cells.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "engine/metrics/skipped_rows.h"
#include "engine/serving/recommend/matching.h"
#include "engine/serving/scorer.h"
#include "io/files/byte_spool.h"

namespace shoal {

class Catalog {
 public:
  // What became of the rows of the files.
  struct Counts {
    int64_t rows = 0;
    int64_t repeats = 0;
    int64_t without_row = 0;  // The items that a next_item task's table does not have.
    SkippedRows skipped;
  };

  // The candidates' files are pinned. Both arguments outlive it.
  Catalog(const Matching& matching, Cluster& cluster) : matching_(matching), cluster_(cluster) {}
  // All ranks call it together, and a failure reaches them all.
  absl::Status Read(Scorer& scorer);

  int64_t size() const { return std::ssize(inverse_norms_); }
  int64_t width() const { return PaddedWidth(matching_.dim); }
  const Counts& counts() const { return counts_; }
  // 0 for a vector of zeros.
  float inverse_norm(int64_t place) const { return inverse_norms_[place]; }
  // For next_item: the item, as a batch names it.
  int64_t id(int64_t place) const { return ids_[place]; }
  // Fills whole rows of width().
  absl::Status ReadVectors(int64_t first, std::span<float> rows) const;
  absl::Status AppendCells(int64_t place, std::vector<std::string>& cells) const;

 private:
  struct Row;

  absl::Status ReadBlocks(Scorer& scorer);
  absl::Status ReadItems(Scorer& scorer);
  // Gives every rank the rows of the global batch whose candidates are new. `inputs` is by row of
  // this rank's slice, and equal where the model reads the same.
  std::vector<Row> ShareNewRows(const SliceNotes& notes, std::span<const uint64_t> inputs,
                                absl::FunctionRef<void(int64_t, std::string&)> put_payload);
  absl::Status Add(const Row& row, std::span<const float> vector);
  absl::Status Refuse(const Row& row, const std::string& cause) const;

  const Matching& matching_;
  Cluster& cluster_;
  Counts counts_;
  std::unordered_set<uint64_t> seen_;
  std::vector<float> inverse_norms_;
  std::vector<int64_t> ids_;
  ByteSpool vectors_{64 << 20};
  ByteSpool cells_{64 << 20};
  std::vector<int64_t> cell_offsets_ = {0};
};

}  // namespace shoal
