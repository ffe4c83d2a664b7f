// A stretch of a binary file's records, decoded column by column.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "io/formats/cells/holdout_keys.h"
#include "io/formats/samples.h"
#include "io/shelf.h"

namespace shoal {

// Whether a table's row numbers need more than 32 bits.
constexpr bool HasWideRows(int64_t rows) { return rows > int64_t{1} << 32; }
inline bool HasWideIds(const IdColumn& feature) {
  return feature.is_keyed() || HasWideRows(feature.rows);
}

struct BlockBags {
  uint32_t Start(int64_t sample) const { return starts.empty() ? sample * length : starts[sample]; }
  uint32_t Length(int64_t sample) const { return Start(sample + 1) - Start(sample); }
  void Clear();
  // Adds bags whose ids are still to come, and returns the number of those.
  size_t AppendLengths(std::span<const int32_t> lengths);
  void Append(const FeatureBags& bags, const IdColumn& feature);

  std::vector<uint32_t> starts;  // [sample + 1], or empty if every bag has `length` ids.
  uint32_t length = 0;
  // Most of a reader's time goes to moving ids, and only HasWideIds needs their upper halves.
  std::vector<uint32_t> low_words;
  std::vector<uint32_t> high_words;
  std::vector<float> weights;
};

// The values of a bad row mean nothing, apart from its kept cells and its holdout key.
struct SampleBlock {
  void Shape(const DataSpec& spec);
  // Adds to `bad_rows`. A row that is bad already keeps its cause.
  void AddBadRows(std::vector<BadRow> more);
  // Makes bad rows of those whose joined sequences differ in length. The block has so many `rows`,
  // from the file's `first_row` on.
  void CheckJoinedLengths(const DataSpec& spec, const std::string& path, int64_t first_row,
                          int64_t rows);

  std::vector<std::vector<float>> labels;  // [task][sample]. Empty for an UnreadLabel.
  std::vector<float> weights;              // Without weights, all are 1.
  std::vector<uint64_t> groups;
  RecordKeys holdout;
  std::vector<std::vector<float>> numeric;  // [column][sample]
  std::vector<BlockBags> features;
  std::vector<std::vector<std::string>> kept;  // [column][sample]
  std::vector<BadRow> bad_rows;                // Sorted by sample.
};

// A block that is read by the first thread to need it, or never.
class LazyBlock {
 public:
  // Overwrites a block, which may hold the values of an earlier one.
  using Loader = std::function<absl::Status(SampleBlock&)>;

  LazyBlock(Shelf<SampleBlock> shelf, Loader load)
      : shelf_(std::move(shelf)), load_(std::move(load)) {}

  absl::StatusOr<const SampleBlock*> Get();
  // Returns at once if another thread is at it. Get reports a failure.
  void LoadUnlessBegun();

 private:
  void Load();

  const Shelf<SampleBlock> shelf_;
  Loader load_;
  std::atomic<bool> begun_ = false;
  std::once_flag loaded_;
  absl::Status failure_;
  std::shared_ptr<SampleBlock> block_;
};

}  // namespace shoal
