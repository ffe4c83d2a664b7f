// A config's data as batches, with errors that reach every rank.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/cluster/cluster.h"
#include "engine/metrics/skipped_rows.h"
#include "engine/saved/run_state.h"
#include "io/batches/batch_reader.h"

namespace shoal {

class FileGuard;
class HostRound;

// One pass over pinned files. `bucket_rows` and `shelf` are as in ReadOptions.
//
// With `run`, which outlives the pass, it fails if a file is not the one that the first rank's
// `run` describes, and adds there what it learns of the files. Training then starts at the run's
// position. All ranks give one, or none does.
//
// Several ranks tell each other of every batch in one round, which runs a batch ahead. So Next
// waits for another rank only if that one is a whole batch behind.
class InputPass {
 public:
  static absl::StatusOr<InputPass> ForTraining(const Config& config, Cluster& cluster,
                                               const std::vector<int64_t>& bucket_rows,
                                               int64_t epoch,
                                               std::shared_ptr<BatchShelf> shelf = nullptr,
                                               RunState* run = nullptr);
  // The held-out rows from their start, shuffled as training shuffles. It must not UpdateRun.
  static absl::StatusOr<InputPass> ForFinishing(const Config& config, Cluster& cluster,
                                                const std::vector<int64_t>& bucket_rows,
                                                std::shared_ptr<BatchShelf> shelf, RunState* run);
  static absl::StatusOr<InputPass> ForEvaluation(const Config& config, Cluster& cluster,
                                                 const std::vector<int64_t>& bucket_rows,
                                                 std::shared_ptr<BatchShelf> shelf = nullptr,
                                                 RunState* run = nullptr);

  InputPass(InputPass&&) noexcept;
  InputPass& operator=(InputPass&&) noexcept;
  ~InputPass();

  // Returns null at the end. All ranks call it together. A rank's `request`, which is negative,
  // reaches all ranks at no cost, unless that rank has a signal to pass on. Either arrives with
  // this batch or the next.
  absl::StatusOr<std::shared_ptr<const Batch>> Next(int request = 0);
  // Gives a training pass's `run` the position before the last call of Next, and what is known of
  // the files by now. All ranks call it together.
  void UpdateRun();
  // Reaching a start late in the files may outlast the deadline, which here bounds only a stall.
  // All ranks call it together.
  absl::Status AwaitFirstBatch(double timeout_s) const;

  // The latest StopSignal or request of any rank.
  int stop_signal() const { return stop_signal_; }
  // These three describe the last batch: this rank's slice, and those of all ranks.
  SliceNotes& notes() { return last_.notes; }
  int64_t global_bad_rows() const { return global_bad_rows_; }
  const std::vector<ClassCounts>& global_classes() const { return global_classes_; }
  // The rows that all ranks have skipped so far.
  const SkippedRows& skipped() const { return skipped_; }
  double progress() const { return last_.progress; }

 private:
  // This rank's part of a batch, and what the reader said after it.
  struct OwnSlice {
    absl::StatusOr<std::shared_ptr<Batch>> batch;
    SliceNotes notes;
    double progress = 0;
    std::vector<std::optional<LanePosition>> lanes;
  };

  InputPass(Cluster& cluster, const ReadOptions& options, RunState* run);
  static absl::StatusOr<InputPass> Open(const Config& config, Cluster& cluster, ReadOptions options,
                                        RunState* run, std::vector<DataFile> RunState::*files);
  absl::Status OpenReader(const DataSpec& spec, const ReadOptions& options);
  // Reads the next slice, and starts the round that tells the other ranks of it.
  void ReadAhead(int request);
  // The batch may have no samples on any rank, while some lanes wait for their slots.
  absl::StatusOr<std::shared_ptr<Batch>> NextEvenIfEmpty(int request);
  void NoteBadRows(int rank, int64_t count);

  Cluster* cluster_;
  RunState* run_;  // May be null, and then `guard_` is too.
  std::unique_ptr<FileGuard> guard_;
  std::unique_ptr<BatchReader> reader_;
  std::unique_ptr<HostRound> round_;
  size_t counts_per_slice_ = 0;       // The size of Batch::Counts, or 0 on one rank.
  std::vector<size_t> with_targets_;  // The features whose Batch::global_targets count.
  OwnSlice last_;
  std::optional<OwnSlice> ahead_;  // Its round has been started.
  bool has_one_lane_;
  int64_t next_batch_;
  int64_t batch_before_;  // These two are the position before the last call of Next.
  std::vector<std::optional<LanePosition>> lanes_before_;
  int stop_signal_ = 0;
  int64_t records_;
  int64_t global_bad_rows_ = 0;
  std::vector<ClassCounts> global_classes_;  // By task.
  SkippedRows skipped_;
};

}  // namespace shoal
