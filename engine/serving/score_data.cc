#include "engine/serving/score_data.h"

#include <charconv>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/input.h"
#include "engine/serving/probability.h"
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

// Each with the comma that follows it.
void AppendCells(std::span<const std::string> cells, std::string& text) {
  for (const std::string& cell : cells) {
    const bool plain = cell.find_first_of(",\"\r\n") == std::string::npos;
    text += plain ? cell : Cat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
    text += ',';
  }
}

// `rows_before` counts those of all ranks.
absl::Status AppendLines(std::span<const float> logits, const RowNotes& notes, int64_t rows_before,
                         std::string& text) {
  constexpr int kDigits = 9;  // As many as tell any two floats apart.
  auto bad = notes.bad_rows.begin();
  for (size_t i = 0; i < logits.size(); ++i) {
    const size_t columns = notes.kept.size() / logits.size();
    AppendCells(std::span(notes.kept).subspan(i * columns, columns), text);
    if (bad != notes.bad_rows.end() && std::cmp_equal(bad->sample, i)) {
      ++bad;
      text += '\n';
      continue;
    }
    const absl::StatusOr<double> probability = Probability(logits[i]);
    if (!probability.ok()) {
      return WithContext(probability.status(), Cat("row ", rows_before + i + 1, " of the data"));
    }
    char digits[32];
    text.append(digits, std::to_chars(digits, std::end(digits), *probability,
                                      std::chars_format::general, kDigits)
                            .ptr);
    text += '\n';
  }
  return absl::OkStatus();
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
                                      absl::FunctionRef<absl::Status(std::string_view)> write) {
  const World& world = cluster.world;
  const int64_t first_of_slice = SliceBegin(config.train.batch, world.rank(), world.size());
  int64_t rows = 0;
  const auto print = [&](const Batch& batch, std::span<const float> logits, const RowNotes& notes) {
    std::string text;
    if (rows == 0 && world.rank() == 0) {
      AppendCells(config.data.spec.kept, text);
      text += Cat(kPredictionColumn, "\n");
    }
    SHOAL_RETURN_IF_ERROR(world.Agree(AppendLines(logits, notes, rows + first_of_slice, text)));
    rows += batch.global_real_samples;
    if (world.size() == 1) return write(text);  // A pager may take its time.
    text = absl::StrJoin(GatherOnFirstRank(world, std::move(text)), "");
    const Wait wait(world, "the predictions to be written");
    return world.Agree(world.rank() == 0 ? write(text) : absl::OkStatus());
  };
  SHOAL_ASSIGN_OR_RETURN(SkippedRows skipped, ScoreAll(config, cluster, scorer, print));
  return Predicted{rows - skipped.count, std::move(skipped)};
}

}  // namespace shoal
