#include "engine/tuning/run_tuning.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/saved/run_layout.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gather.h"

namespace shoal {

RunTuning::RunTuning(const TuningSettings& settings, const std::string& path, Cluster& cluster,
                     Reporter& reporter)
    : settings_(settings),
      cluster_(cluster),
      reporter_(reporter),
      file_(path, cluster.device->ordinal(), ValidatorsOf(*cluster.device),
            [this](const std::string& warning) { Say(warning); }),
      tuner_([this](const std::string& warning) { Say(Cat(file_.path(), ": ", warning)); }) {}

absl::StatusOr<std::unique_ptr<RunTuning>> RunTuning::Open(const TuningSettings& settings,
                                                           Cluster& cluster, Reporter& reporter) {
  std::error_code error;  // Without a working folder, the name stays as it is and finds nothing.
  const std::string path =
      settings.file.empty() ? std::string(std::filesystem::current_path(error) / kDefaultTuningFile)
                            : settings.file;
  std::unique_ptr<RunTuning> tuning(new RunTuning(settings, path, cluster, reporter));
  if (settings.mode == TuningMode::kOff) return tuning;

  const World& world = cluster.world;
  const Wait wait(world, "the tuning file");
  const bool tunes = settings.mode == TuningMode::kTune;
  if (tunes) SHOAL_RETURN_IF_ERROR(world.Agree(CheckOutputPlace(path)));
  SHOAL_RETURN_IF_ERROR(tuning->Load());
  if (tunes) SHOAL_RETURN_IF_ERROR(world.Agree(tuning->file_.CheckWritable()));

  const int64_t entries = std::ssize(tuning->tuner_.table().Entries());
  if (entries > 0) {
    reporter.Note(Cat("tuning: ", Counted(entries, "choice"), " from ", tuning->path()));
  } else if (!tunes && !settings.file.empty() && !tuning->file_.Exists()) {
    reporter.Note(Cat("tuning: ", tuning->path(), " does not exist yet; shoal tune makes it"));
  }
  if (tunes || entries > 0) cluster.device->set_tuner(&tuning->tuner_);
  return tuning;
}

// Each rank reads the file that it sees, and the lower rank's entry wins.
absl::Status RunTuning::Load() {
  const World& world = cluster_.world;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<TuningEntry> mine, world.Agree(file_.Read()));
  RelayWarnings();
  const Validators& validators = file_.validators();
  const bool tunes = settings_.mode == TuningMode::kTune;
  const std::vector<RankText> texts =
      DistinctTexts(world, mine.empty() && !tunes ? "" : FormatTuningText(validators, mine));
  if (texts.empty()) return absl::OkStatus();

  std::vector<TuningEntry> entries;
  absl::Status alike;
  for (const auto& [rank, text] : texts) {
    SHOAL_ASSIGN_OR_RETURN(const TuningText theirs, ParseTuningText(text, path(), validators));
    entries.insert(entries.end(), theirs.entries.begin(), theirs.entries.end());
    if (theirs.mismatch.empty()) continue;
    alike.Update(
        BadInput("the ranks cannot share kernel choices: on rank ", rank, ", ", theirs.mismatch));
  }
  alike = world.Agree(alike);
  if (!alike.ok() && tunes) return alike;
  if (!alike.ok()) {
    Say(Cat(path(), " is not used: ", alike.message()));
    return absl::OkStatus();
  }
  for (const TuningEntry& entry : entries) tuner_.table().Delete(entry.key);
  tuner_.table().Merge(entries);
  return absl::OkStatus();
}

absl::Status RunTuning::Save(const std::vector<TuningEntry>& discarded) {
  const World& world = cluster_.world;
  const Wait wait(world, "the tuning file");
  SHOAL_RETURN_IF_ERROR(world.Agree(file_.Save(tuner_.table().Entries(), discarded).status()));
  return Load();
}

void RunTuning::Say(const std::string& warning) {
  if (std::ranges::count(warnings_, warning) > 0) return;
  warnings_.push_back(warning);
  reporter_.Warn(warning);
}

void RunTuning::Conclude() {
  const size_t most_used =
      std::ranges::max(cluster_.world.AllGatherOne(tuner_.UsedEntries().size()));
  // Tuning has just covered this run's operations, and may have launched none of its choices.
  if (most_used == 0 && settings_.mode != TuningMode::kTune && !tuner_.table().Entries().empty()) {
    Say(Cat("no entry of ", path(), " applied; tune with this run's batch, precision and ranks"));
  }
  RelayWarnings();
}

void RunTuning::RelayWarnings() {
  for (const RankText& theirs : DistinctTexts(cluster_.world, absl::StrJoin(warnings_, "\n"))) {
    for (const auto warning : absl::StrSplit(theirs.text, '\n')) Say(std::string(warning));
  }
}

}  // namespace shoal
