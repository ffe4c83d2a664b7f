// Whether a model has been trained on the rows that it is about to be judged by. A run keeps
// fingerprints of its training files, and hands them on to its exports and to warm starts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/cluster/reporter.h"
#include "engine/saved/saved_model.h"
#include "io/dataset/file_identity.h"

namespace shoal {

// The fingerprints of all that the run's model has been trained on, the oldest first.
std::vector<uint64_t> TrainedFingerprints(const RunState& run);

// Adds the fingerprints of data.train, which must be pinned, to those of `run`. It leaves out the
// files that are wholly held out, unless the run has finished on them.
void NoteTrainingFiles(const Config& config, RunState& run, OnPiece on_progress);

// Returns the `files` that have rows which the run's model was trained on, as `spec` reads them.
std::vector<std::string> FilesTrainedOn(
    const RunState& run, const DataSpec& spec, const std::vector<std::string>& files,
    OnPiece on_progress = [] {});

// A holdout goes by lane, so a run that starts from the model at `path` on files which begin with
// that model's takes its lanes for those, as the base in data.train_lanes. data.train is listed.
void InheritLanes(const std::string& path, DataConfig& data);

// Refuses to start from a model that has seen the rows that `data` evaluates on. Its files must be
// pinned.
absl::Status CheckEvaluationIsUnseen(const SavedModel& source, const DataConfig& data,
                                     Reporter& reporter, OnPiece on_progress);

}  // namespace shoal
