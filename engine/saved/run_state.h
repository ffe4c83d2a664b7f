// How far training has come. A manifest stores this as its `run` object; see
// docs/reference/formats.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/batches/lanes/lane_plan.h"
#include "io/batches/lanes/position.h"
#include "io/dataset/known_file.h"
#include "io/store/manifest.h"

namespace shoal {

// What a run keeps of one evaluation.
struct RunScore {
  bool operator==(const RunScore&) const = default;

  int64_t step = -1;            // It came after this step; -1 for no evaluation.
  std::optional<double> value;  // The value of RunState::monitor.
  std::optional<double> auc;    // The AUC of the monitor's task.
};

// What has happened to the ids of a keyed table since the run began; see KeyCounts.
struct KeyTotals {
  // Calls visit(name, count) for each, by its name in manifests and results.
  static void Visit(auto& totals, const auto& visit) {
    visit("keys", totals.keys);
    visit("admitted", totals.admitted);
    visit("evicted", totals.evicted);
    visit("expired", totals.expired);
    visit("refused", totals.refused);
  }

  int64_t keys = 0;
  int64_t admitted = 0;
  int64_t evicted = 0;
  int64_t expired = 0;
  int64_t refused = 0;
};

// The pass through the holdout that made a run's final model. The run's position and scores are
// those from before it.
struct RunFinish {
  int64_t from_step = 0;   // The checkpoint that it went back to.
  int64_t after_step = 0;  // The last step before it, from which the run's steps count on.
  int64_t samples = 0;
  std::string eval;  // That checkpoint's evaluation, as the JSON of a result. Empty in an export.
};

// The monitor of a run with data.label and without train.monitor.
inline constexpr char kPlainMonitor[] = "auc";

struct RunState {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t epoch = 0;           // The epoch of the next batch, from 0.
  int64_t record = 0;          // The records of that epoch that batches have had.
  int64_t epoch_records = 0;   // A whole epoch's records, or an estimate, or 0; see EvalSchedule.
  bool evaluation_due = true;  // Whether train.evals_per_epoch asks for one at this position.
  int64_t skipped_rows = 0;    // Bad rows of the training data, which `samples` leaves out.
  int64_t skipped_steps = 0;
  int64_t skipped_in_a_row = 0;
  int64_t dropped_updates = 0;
  double epoch_loss = 0;  // The sum over the epoch's samples so far.
  int64_t epoch_samples = 0;
  double train_seconds = 0;
  std::optional<double> train_loss;
  std::string monitor = kPlainMonitor;  // As Monitor::name.
  std::string monitor_settings;         // As Monitor::settings.
  RunScore last;
  RunScore best;
  // The best of an unbroken run, if `best` is from an evaluation that only train.max_steps caused,
  // and the run is to finish on its holdout.
  std::optional<RunScore> scheduled_best;
  std::optional<RunFinish> finish;
  std::vector<double> known_in_holdout;  // By feature, the share of its ids that had a row.
  std::optional<double> value_to_beat;   // The best of those that count for train.patience.
  int64_t evaluations_without_gain = 0;
  std::map<std::string, KeyTotals> keyed_tables;  // By name, without the twins of wide parts.
  LanePlan lanes;
  PassPosition position;  // Where the next batch starts in the lanes.
  std::vector<DataFile> train_files;
  std::vector<DataFile> eval_files;    // A run with a holdout has none.
  std::vector<uint64_t> fingerprints;  // Rows that the model was trained on; see trained_files.h.
};

// Returns the text of Manifest::run. Doubles, and paths that are not UTF-8, come back exactly.
std::string FormatRunState(const RunState& run);
// Errors name the manifest as that of `folder`.
absl::StatusOr<RunState> ReadRunState(const Manifest& manifest,
                                      const std::filesystem::path& folder);

}  // namespace shoal
