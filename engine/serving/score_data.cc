#include "engine/serving/score_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/cluster/in_step.h"
#include "engine/serving/embedding.h"
#include "engine/serving/probability.h"
#include "engine/train/input.h"
#include "io/batches/lanes/lane_sorter.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

using OnBatch =
    absl::FunctionRef<absl::Status(const Batch&, std::span<const float> logits, const SliceNotes&)>;

absl::StatusOr<SkippedRows> ScoreAll(const Config& config, Cluster& cluster, Scorer& scorer,
                                     OnBatch on_batch) {
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForEvaluation(config, cluster, scorer.bucket_rows()));
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> next, input.Next());
    if (next == nullptr) break;
    auto on_scored = [on_batch, notes = std::move(input.notes())](const Batch& batch,
                                                                  std::span<const float> logits) {
      return on_batch(batch, logits, notes);
    };
    SHOAL_RETURN_IF_ERROR(scorer.Submit(std::move(next), std::move(on_scored)));
  }
  SHOAL_RETURN_IF_ERROR(scorer.Drain());
  return input.skipped();
}

template <typename T>
void PutBytes(const T& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

template <typename T>
T TakeBytes(std::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(value));
  bytes.remove_prefix(sizeof(value));
  return value;
}

void PutText(std::string_view text, std::string& bytes) {
  PutBytes(text.size(), bytes);
  bytes += text;
}

std::string_view TakeText(std::string_view& bytes) {
  const auto size = TakeBytes<size_t>(bytes);
  return std::exchange(bytes, bytes.substr(size)).substr(0, size);
}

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

// For each lane of a slice, its number and a text of its rows. A row is whether it was skipped, its
// outputs and its kept cells.
std::string PackSlice(const Config& config, std::span<const float> outputs,
                      const SliceNotes& notes) {
  const size_t width = OutputsOfRow(config);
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
      for (const float output : outputs.subspan(row * width, width)) PutBytes(output, rows);
      for (size_t i = 0; i < columns; ++i) PutText(notes.kept[row * columns + i], rows);
    }
    PutBytes(lane, packed);
    PutText(rows, packed);
  }
  return packed;
}

// Unpacks the rows that follow the first `rows_before` of the data.
absl::StatusOr<PredictedRows> UnpackPredictions(const Config& config, std::string_view packed,
                                                int64_t rows_before) {
  PredictedRows rows;
  std::vector<float> outputs(OutputsOfRow(config));
  while (!packed.empty()) {
    ++rows.count;
    const auto skipped = TakeBytes<bool>(packed);
    for (float& output : outputs) output = TakeBytes<float>(packed);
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

absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      PredictionWriter* writer) {
  const World& world = cluster.world;
  int64_t written = 0;
  LaneSorter sorter([&](std::string_view packed) -> absl::Status {
    SHOAL_ASSIGN_OR_RETURN(const PredictedRows next, UnpackPredictions(config, packed, written));
    written += next.count;
    return writer->Write(next);
  });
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
  const auto write = [&](const Batch& batch, std::span<const float> outputs,
                         const SliceNotes& notes) {
    rows += batch.global_real_samples;
    const auto slices = GatherOnFirstRank(world, PackSlice(config, outputs, notes));
    if (world.size() == 1) return sort(slices);  // A pager may take its time.
    const Wait wait(world, "the predictions to be written");
    return world.Agree(sort(slices));
  };
  SHOAL_ASSIGN_OR_RETURN(SkippedRows skipped, ScoreAll(config, cluster, scorer, write));
  const auto finish = [&](const OnProgress& on_progress) { return sorter.Finish(on_progress); };
  SHOAL_RETURN_IF_ERROR(world.size() == 1 ? finish([] {})
                                          : WorkInStep(world, config.cluster.timeout_s, finish));
  return Predicted{rows - skipped.count, std::move(skipped)};
}

}  // namespace shoal
