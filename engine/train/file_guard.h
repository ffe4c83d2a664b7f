// Keeps a run's knowledge of its files up to date during a pass, and finds files that have changed.
// Each rank notes what its own reader sees, and the first rank, which alone has the list, joins
// that.
#pragma once

#include <memory>
#include <vector>

#include "io/batches/batch_reader.h"
#include "io/dataset/file_watch.h"
#include "io/dataset/read_ranges.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Whether a pass has failed because one of its files changed during the run.
bool IsChangedData(const absl::Status& status);

// All ranks make each call together, but for the last two.
class FileGuard {
 public:
  // Both `world` and `files` outlive it.
  FileGuard(const World& world, double timeout_s, std::vector<DataFile>& files)
      : world_(world), timeout_s_(timeout_s), files_(files) {}

  // Checks the files, and has a reader with these options note what is not known of them yet.
  absl::Status Start(ReadOptions& options);
  // Adds the notes of all ranks to the files.
  void Collect();
  // Collects, and fails if a file no longer has the bytes that were read.
  absl::Status Check();
  // Two reasons to call Check: this rank has seen a file's size or time change since it last asked,
  // and all ranks know that Collect has come upon a change.
  bool TakeAlarm() { return watch_ != nullptr && watch_->TakeAlarm(); }
  bool has_found_change() const { return !change_.ok(); }

 private:
  std::vector<DataFile> GatherNews();
  absl::Status Merge(const std::vector<DataFile>& news, bool checks_all);

  const World& world_;
  const double timeout_s_;
  std::vector<DataFile>& files_;
  int64_t splits_ = 1;
  std::shared_ptr<RangeLog> log_;
  std::shared_ptr<RowLedger> ledger_;
  std::unique_ptr<FileWatch> watch_;
  absl::Status change_;  // One that Collect has come upon.
};

}  // namespace shoal
