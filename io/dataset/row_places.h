// A holdout goes by the place of each row, so a run notes how many rows a split has, and where some
// of them stand. That tells rows that were mended from rows that were added, removed or reordered.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/batches/lanes/lane_plan.h"
#include "io/dataset/file_identity.h"
#include "io/formats/record_source.h"

namespace shoal {

// For each sample, a hash of its inputs and kept cells. Neither a new label nor another spelling of
// an input changes it. A bad row has none.
std::vector<std::optional<uint64_t>> HashSamples(const DataSpec& spec, const Samples& samples);

// Takes notes on the threads of a rank's reader. A split is known by its path and its cut.
class RowLedger {
 public:
  // The more splits the data has, the fewer marks each gets. Unless it `marks_rows`, it notes only
  // the cuts.
  RowLedger(int64_t splits, bool marks_rows) : splits_(splits), marks_rows_(marks_rows) {}

  // `rows` are the split's from `first` on, and `total` counts all, if that is known.
  void Note(const DataSpec& spec, const std::string& path, int64_t cut, int64_t first,
            const RecordChunk& rows, std::optional<int64_t> total);
  // As CursorOptions::on_cut.
  void NoteCut(const std::string& path, int64_t cut, std::string_view bytes);

  // Moves what was noted since the last call into `news`, by path.
  void TakeNews(std::map<std::string, DataFile>& news);

 private:
  const int64_t splits_;
  const bool marks_rows_;
  std::mutex mutex_;
  std::map<std::pair<std::string, int64_t>, RowPlaces> news_;
};

// Adds what a ledger of so many splits has noted to what is known of a file.
void MergeRowPlaces(const DataFile& news, int64_t splits, DataFile& file);

// A mended row of another length shifts the text after it. This moves the cuts of `plan` along, in
// the files at the indices `changed`, and gives those of `now` the `rows` of `known` under their
// new cuts. Returns the path of a file in which a cut's text is not found again, or "".
absl::StatusOr<std::string> FollowCuts(std::span<const DataFile> known, std::span<DataFile> now,
                                       std::span<const size_t> changed, LanePlan& plan);

// After FollowCuts: reads the changed files, and replaces their `rows`. Returns how their rows
// stand elsewhere than before, or "" if they do not.
absl::StatusOr<std::string> FindMovedRows(const DataSpec& spec, std::span<DataFile> files,
                                          std::span<const size_t> changed, const LanePlan& plan,
                                          OnPiece on_progress);

// Whether `now` starts with the rows of `known`, which is one split, in their places, mended or
// not. Reads all of it, and fills in its `rows`.
bool KeepsRowsInPlace(const DataSpec& spec, const DataFile& known, DataFile& now,
                      OnPiece on_progress);

}  // namespace shoal
