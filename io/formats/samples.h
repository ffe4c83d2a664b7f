// Decoded samples in growable arrays: what a format produces, before it is packed into a Batch.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

struct CutIds;

// It keeps its place among the samples, with empty bags, no group, and 0 for all its numbers.
struct BadRow {
  int64_t sample = 0;
  absl::Status cause;
};

struct FeatureBags {
  void Truncate(size_t samples);
  // Cuts each bag to its last feature.most_ids() ids and their weights, if the feature has a
  // max_length. The ids that are cut off replace `cut`, which may be null.
  void KeepLast(const IdColumn& feature, CutIds* cut = nullptr);
  // These two cover the borrowed ids too.
  int64_t CountIds() const;
  void CopyIds(int64_t* to) const;
  void CopyBorrowedIds(int64_t* to) const;

  std::vector<int32_t> lengths;  // [sample]
  std::vector<int64_t> ids;
  std::vector<float> weights;  // One weight for each id, borrowed or not, if the feature has any.
  // Runs of ids that follow `ids`, and still lie in the records' storage. That spares them a copy.
  std::vector<std::span<const uint32_t>> borrowed;
};

// Why a row is bad in which `feature` is not as long as `first`, its IdColumn::as_long_as.
absl::Status UnequalLengths(const IdColumn& feature, int64_t length, const IdColumn& first,
                            int64_t first_length);

struct Samples {
  int64_t size() const { return std::ssize(weights); }
  // Empties the arrays and keeps their memory.
  void Reset(const DataSpec& spec);
  // Makes a bad row of the sample that was being added. Its kept cells stay.
  void BlankLast(const DataSpec& spec, BadRow bad);

  std::vector<float> numeric;  // [sample][column]
  std::vector<float> labels;   // [sample][task]
  std::vector<float> weights;
  std::vector<uint64_t> groups;  // As Batch::groups, or empty if the spec reads none.
  std::vector<FeatureBags> features;
  std::vector<std::string> kept;  // [sample][column]
  std::vector<BadRow> bad_rows;   // Sorted by sample.
};

}  // namespace shoal
