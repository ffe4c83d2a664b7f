#include "engine/serving/score_data.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/cluster/in_step.h"
#include "engine/cluster/packed_bytes.h"
#include "engine/serving/embedding.h"
#include "engine/serving/probability.h"
#include "engine/train/input.h"
#include "io/batches/lanes/lane_sorter.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

size_t OutputsOfRow(const Config& config) {
  return config.model.embedded.empty() ? config.tasks.size() : EmbeddingWidth(config.model);
}

absl::Status AppendOutputs(const Config& config, std::span<const float> outputs,
                           std::vector<double>& values) {
  if (config.model.embedded.empty()) return AppendPredictions(config, outputs, values);
  if (!std::ranges::all_of(outputs, [](float value) { return std::isfinite(value); })) {
    return BadInput("the vector is not finite; ", kNotFiniteCause);
  }
  values.insert(values.end(), outputs.begin(), outputs.end());
  return absl::OkStatus();
}

// Unpacks the rows that follow the first `rows_before` of the data.
absl::StatusOr<PredictedRows> UnpackPredictions(const Config& config, std::string_view packed,
                                                int64_t rows_before) {
  PredictedRows rows;
  std::vector<float> outputs(OutputsOfRow(config));
  while (!packed.empty()) {
    ++rows.count;
    const auto skipped = TakeBytes<bool>(packed);
    TakeArray(packed, std::span(outputs));
    if (skipped) {
      rows.predictions.insert(rows.predictions.end(), outputs.size(), NAN);
    } else if (const absl::Status status = AppendOutputs(config, outputs, rows.predictions);
               !status.ok()) {
      return WithContext(status, Cat("row ", rows_before + rows.count, " of the data"));
    }
    for (size_t i = 0; i < config.data.spec.kept.size(); ++i)
      rows.kept.emplace_back(TakeText(packed));
  }
  return rows;
}

}  // namespace

absl::Status StoppedScoring() {
  return World::OnAllRanks(absl::CancelledError("stopped before the end of the data"));
}

absl::StatusOr<SkippedRows> ScoreAll(const Config& config, Cluster& cluster, Scorer& scorer,
                                     OnScoredSlice on_slice) {
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForEvaluation(config, cluster, scorer.bucket_rows()));
  while (input.stop_signal() == 0) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> next, input.Next());
    if (next == nullptr) break;
    auto on_scored = [on_slice, notes = std::move(input.notes())](const StepResult& step) {
      return on_slice(step, notes);
    };
    SHOAL_RETURN_IF_ERROR(scorer.Submit(std::move(next), std::move(on_scored)));
  }
  SHOAL_RETURN_IF_ERROR(scorer.Drain());
  if (input.stop_signal() != 0) return StoppedScoring();
  return input.skipped();
}

// For each lane of the slice, its number and a text of its rows.
std::string PackSlice(const Config& config, const SliceNotes& notes,
                      absl::FunctionRef<void(int64_t, std::string&)> put_result) {
  const size_t columns = config.data.spec.kept.size();
  std::string packed;
  auto bad = notes.bad_rows.begin();
  int64_t row = 0;
  for (const auto [lane, samples] : notes.lanes) {
    std::string rows;
    for (const int64_t end = row + samples; row < end; ++row) {
      const bool skipped = bad != notes.bad_rows.end() && bad->sample == row;
      if (skipped) ++bad;
      PutBytes(skipped, rows);
      put_result(row, rows);
      for (size_t i = 0; i < columns; ++i) PutText(notes.kept[row * columns + i], rows);
    }
    PutBytes(lane, packed);
    PutText(rows, packed);
  }
  return packed;
}

absl::StatusOr<Predicted> ScoreInOrder(const Config& config, Cluster& cluster, Scorer& scorer,
                                       PackResults pack,
                                       absl::FunctionRef<absl::Status(std::string_view)> write) {
  const World& world = cluster.world;
  LaneSorter sorter(write);
  const auto sort = [&](const std::vector<std::string>& slices) {
    for (std::string_view slice : slices) {
      while (!slice.empty()) {
        const auto lane = TakeBytes<int64_t>(slice);
        SHOAL_RETURN_IF_ERROR(sorter.Add(lane, TakeText(slice)));
      }
    }
    return absl::OkStatus();
  };
  int64_t rows = 0;
  const auto gather = [&](const StepResult& step, const SliceNotes& notes) -> absl::Status {
    rows += step.batch.global_real_samples;
    SHOAL_ASSIGN_OR_RETURN(std::string own, pack(step, notes));
    const auto slices = GatherOnFirstRank(world, std::move(own));
    if (world.size() == 1) return sort(slices);  // A pager may take its time.
    const Wait wait(world, "the predictions to be written");
    return world.Agree(sort(slices));
  };
  SHOAL_ASSIGN_OR_RETURN(SkippedRows skipped, ScoreAll(config, cluster, scorer, gather));
  const auto finish = [&](const OnProgress& on_progress) { return sorter.Finish(on_progress); };
  SHOAL_RETURN_IF_ERROR(world.size() == 1 ? finish([] {})
                                          : WorkInStep(world, config.cluster.timeout_s, finish));
  return Predicted{rows - skipped.count, std::move(skipped)};
}

absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      PredictionWriter* writer) {
  const size_t width = OutputsOfRow(config);
  const auto pack = [&](const StepResult& step, const SliceNotes& notes) {
    return PackSlice(config, notes, [&](int64_t row, std::string& bytes) {
      PutArray(step.outputs.subspan(row * width, width), bytes);
    });
  };
  int64_t written = 0;
  return ScoreInOrder(config, cluster, scorer, pack, [&](std::string_view packed) -> absl::Status {
    SHOAL_ASSIGN_OR_RETURN(const PredictedRows next, UnpackPredictions(config, packed, written));
    written += next.count;
    return writer->Write(next);
  });
}

}  // namespace shoal
