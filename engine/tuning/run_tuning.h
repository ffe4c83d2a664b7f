// A run's kernel choices, the same on all ranks: read from the tuning file, and given to the
// device. All ranks make the same calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/cluster/cluster.h"
#include "engine/tuning/rehearsal.h"
#include "engine/tuning/tuning_file.h"
#include "io/json.h"

namespace shoal {

inline constexpr char kDefaultTuningFile[] = "shoal-tuning.csv";

class RunTuning {
 public:
  // In mode `tune`, also checks that the file can be written. The arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<RunTuning>> Open(const TuningSettings& settings,
                                                         Cluster& cluster, Reporter& reporter);
  RunTuning(const RunTuning&) = delete;
  RunTuning& operator=(const RunTuning&) = delete;
  ~RunTuning() { cluster_.device->set_tuner(nullptr); }

  const TuningSettings& settings() const { return settings_; }
  const std::string& path() const { return file_.path(); }
  Tuner& tuner() { return tuner_; }

  // Adds the table to the files, which lose the `discarded` entries. Where another run has been
  // quicker, the table then takes that run's entry, so that this run is like the next.
  absl::Status Save(const std::vector<TuningEntry>& discarded);

  // At the end of a command: gives the warnings that its launches have caused.
  void Conclude();

 private:
  RunTuning(const TuningSettings& settings, const std::string& path, Cluster& cluster,
            Reporter& reporter);
  absl::Status Load();
  // Has rank 0 say what only other ranks have been warned of.
  void RelayWarnings();
  void Say(const std::string& warning);

  const TuningSettings settings_;
  Cluster& cluster_;
  Reporter& reporter_;
  std::vector<std::string> warnings_;
  TuningFile file_;
  Tuner tuner_;
};

// Fills the tuning file with the operations of a step that it lacks. All ranks get the same report:
// {timed_operations, operations, step_checks}, as docs/reference/commands.md lists them. One
// rank at a time measures, so ranks may share a device.
absl::StatusOr<Json> TuneStep(RunTuning& tuning, Rehearsal& rehearsal, Cluster& cluster,
                              Reporter& reporter);

}  // namespace shoal
