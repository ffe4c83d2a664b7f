// Streams one pass over a data set as batches, read ahead on threads.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/batches/lanes/position.h"
#include "io/files/disk_file.h"
#include "io/formats/samples.h"
#include "io/shelf.h"
#include "kernels/runtime/batch.h"

namespace shoal {

class ReadLog;
class RowLedger;
struct LanePlan;

// Batches that wait to be filled again, since a GPU's staging memory is slow to allocate. Readers
// may share one if they have the same device, columns and slice.
struct BatchShelf {
  Shelf<Batch> batches;
  Shelf<DiskBuffer> slabs;  // The memory of their windows.
};

struct Holdout {
  HoldoutRule rule;
  bool reads_held_out = false;  // If false, all other records are read.
};

struct ReadOptions {
  std::vector<std::string> files;  // From ListDataFiles; none for synthetic data.
  int64_t batch = 0;               // Global.
  int rank = 0;
  int ranks = 1;
  // The windows of all lanes together hold this many records, or `window_bytes` if that comes
  // first. 0 keeps each lane's order.
  int64_t shuffle = 0;
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t first_record = 0;  // So many records are passed over, unless `start` has positions.
  int threads = 1;
  // The rows in a shard of each feature's table, or 0 if it is not cut. Batch::buckets needs them.
  std::vector<int64_t> bucket_rows;
  Holdout holdout;
  std::shared_ptr<BatchShelf> shelf;     // Without a shelf, the reader has its own.
  std::shared_ptr<const LanePlan> plan;  // Without a plan, the files are one lane.
  int64_t window_bytes = INT64_MAX;
  PassPosition start;
  std::shared_ptr<RowLedger> ledger;  // May be null.
  std::shared_ptr<ReadLog> log;       // May be null.
  bool skips_group = false;  // Then the files need not have its column, and no sample has one.
  // By feature, if it has any sequence with bucket_rows. Those go into Batch::routed.
  std::vector<Repeats> repeats;
};

// The samples whose label is 0, and those with a larger one.
using ClassCounts = std::array<int32_t, 2>;

// What is known of a slice's real samples beside their values.
struct SliceNotes {
  struct FromLane {
    int64_t lane = 0;
    int64_t samples = 0;
  };

  std::vector<std::string> kept;     // The cells of DataSpec::kept: [sample][column].
  std::vector<BadRow> bad_rows;      // The rows that were skipped.
  std::vector<FromLane> lanes;       // In the order of the samples.
  std::vector<ClassCounts> classes;  // By task, without bad rows. Only binary ones count.
};

// Only so many bad rows of a pass are sure to name their line in the whole file.
inline constexpr size_t kMostCausesShown = 5;

class BatchReader {
 public:
  virtual ~BatchReader() = default;

  // The next batch, in `Memory::kStaging`, or null once this rank's lanes have ended. Its buffers
  // are reused once the caller lets go of it, which may be after the reader is gone. The slots of
  // a lane that has ended are padding, and come last in the slice. `global_real_samples` counts
  // only this rank's lanes, and may be 0.
  virtual absl::StatusOr<std::shared_ptr<Batch>> Next() = 0;
  // A batch without samples, for a rank whose lanes have ended before the others'.
  virtual absl::StatusOr<std::shared_ptr<Batch>> Padding() = 0;

  // These three describe the batch that Next returned last.
  virtual SliceNotes& notes() = 0;
  // The share of the pass that is done, from 0 to 1. An estimate.
  virtual double progress() const = 0;
  // By lane; nothing for a lane that this rank does not read.
  virtual std::vector<std::optional<LanePosition>> positions() const = 0;

  // About how far the reader still is from its start; 0 once Next has something to say.
  virtual int64_t records_to_skip() const = 0;
};

absl::StatusOr<std::unique_ptr<BatchReader>> OpenBatchReader(Device& device, const DataSpec& spec,
                                                             const ReadOptions& options);

// What the folders and globs of a listing held besides its files.
struct ListingNotes {
  // Words `passed_over` and `doubts` as warnings.
  std::vector<std::string> Warnings() const;

  std::vector<std::string> side_files;   // Such as README and _SUCCESS, which hold no rows.
  std::vector<std::string> passed_over;  // Files and folders that may hold rows.
  std::set<std::string> doubts;          // About files that were named one by one.
  absl::Status refusal;                  // Why the files must not all be read.
};

// Expands files, folders and globs into files, in a repeatable order. With `notes`, heeding their
// refusal is left to the caller.
absl::StatusOr<std::vector<std::string>> ListDataFiles(const std::vector<std::string>& patterns,
                                                       ListingNotes* notes = nullptr);

// Checks that both sides of a holdout have records. It cannot check one of the last rows.
absl::Status CheckHoldout(const DataSpec& spec, const std::vector<std::string>& files,
                          const LanePlan& plan, const HoldoutRule& rule);

}  // namespace shoal
