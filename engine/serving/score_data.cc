#include "engine/serving/score_data.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/serving/probability.h"
#include "engine/train/input.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

// What is known of a slice's rows beside their values.
struct RowNotes {
  std::vector<std::string> kept;
  std::vector<BadRow> bad_rows;
};

using OnBatch =
    absl::FunctionRef<absl::Status(const Batch&, std::span<const float> logits, const RowNotes&)>;

absl::StatusOr<SkippedRows> ScoreAll(const Config& config, Cluster& cluster, Scorer& scorer,
                                     OnBatch on_batch) {
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForEvaluation(config, cluster, scorer.bucket_rows()));
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> next, input.Next());
    if (next == nullptr) break;
    auto on_scored = [on_batch, notes = RowNotes{input.TakeKept(), input.bad_rows()}](
                         const Batch& batch, std::span<const float> logits) {
      return on_batch(batch, logits, notes);
    };
    SHOAL_RETURN_IF_ERROR(scorer.Submit(std::move(next), std::move(on_scored)));
  }
  SHOAL_RETURN_IF_ERROR(scorer.Drain());
  return input.skipped();
}

// `rows_before` counts the earlier rows of all ranks.
absl::StatusOr<PredictedRows> RowsOfSlice(std::span<const float> logits, const RowNotes& notes,
                                          int64_t rows_before) {
  PredictedRows rows = {.kept = notes.kept};
  auto bad = notes.bad_rows.begin();
  for (size_t i = 0; i < logits.size(); ++i) {
    if (bad != notes.bad_rows.end() && std::cmp_equal(bad->sample, i)) {
      ++bad;
      rows.probabilities.push_back(NAN);
      continue;
    }
    const absl::StatusOr<double> probability = Probability(logits[i]);
    if (!probability.ok()) {
      return WithContext(probability.status(), Cat("row ", rows_before + i + 1, " of the data"));
    }
    rows.probabilities.push_back(*probability);
  }
  return rows;
}

// The first rank gets the rows of all, in their order. Each row has `columns` kept cells.
PredictedRows GatherRows(const World& world, const PredictedRows& mine, size_t columns) {
  std::string packed;
  const auto put = [&](auto number) {
    packed.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  for (size_t row = 0; row < mine.probabilities.size(); ++row) {
    put(mine.probabilities[row]);
    for (const std::string& cell : std::span(mine.kept).subspan(row * columns, columns)) {
      put(cell.size());
      packed += cell;
    }
  }
  PredictedRows all;
  for (const std::string& of_rank : GatherOnFirstRank(world, std::move(packed))) {
    size_t at = 0;
    const auto take = [&](auto number) {
      std::memcpy(&number, &of_rank[std::exchange(at, at + sizeof(number))], sizeof(number));
      return number;
    };
    while (at < of_rank.size()) {
      all.probabilities.push_back(take(double{}));
      for (size_t i = 0; i < columns; ++i) {
        const size_t size = take(size_t{});
        all.kept.push_back(of_rank.substr(std::exchange(at, at + size), size));
      }
    }
  }
  return all;
}

}  // namespace

absl::StatusOr<Metrics> EvaluateData(const Config& config, Cluster& cluster, Scorer& scorer) {
  MetricsAccumulator accumulator;
  const auto add = [&](const Batch& batch, std::span<const float> logits, const RowNotes&) {
    accumulator.Add(batch, logits);
    return absl::OkStatus();
  };
  SHOAL_ASSIGN_OR_RETURN(const SkippedRows skipped, ScoreAll(config, cluster, scorer, add));
  const Metrics metrics = accumulator.Finish(cluster.world, skipped);
  if (metrics.non_finite == 0) return metrics;
  return World::OnAllRanks(BadInput(metrics.non_finite, " of ", metrics.samples,
                                    " predictions are not finite (shoal predict names the first); ",
                                    kNotFiniteCause));
}

absl::StatusOr<Predicted> PredictData(const Config& config, Cluster& cluster, Scorer& scorer,
                                      PredictionWriter* writer) {
  const World& world = cluster.world;
  const int64_t first_of_slice = SliceBegin(config.train.batch, world.rank(), world.size());
  int64_t rows = 0;
  const auto write = [&](const Batch& batch, std::span<const float> logits, const RowNotes& notes) {
    SHOAL_ASSIGN_OR_RETURN(const PredictedRows mine,
                           world.Agree(RowsOfSlice(logits, notes, rows + first_of_slice)));
    rows += batch.global_real_samples;
    if (world.size() == 1) return writer->Write(mine);  // A pager may take its time.
    const PredictedRows all = GatherRows(world, mine, config.data.spec.kept.size());
    const Wait wait(world, "the predictions to be written");
    return world.Agree(world.rank() == 0 ? writer->Write(all) : absl::OkStatus());
  };
  SHOAL_ASSIGN_OR_RETURN(SkippedRows skipped, ScoreAll(config, cluster, scorer, write));
  return Predicted{rows - skipped.count, std::move(skipped)};
}

}  // namespace shoal
