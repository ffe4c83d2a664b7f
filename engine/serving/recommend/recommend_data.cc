#include "engine/serving/recommend/recommend_data.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/cluster/in_step.h"
#include "engine/cluster/packed_bytes.h"
#include "engine/metrics/items/row_items.h"
#include "engine/serving/embedding.h"
#include "engine/serving/probability.h"
#include "engine/serving/recommend/best_candidates.h"

namespace shoal {
namespace {

enum class QueryState : uint8_t { kSound, kZero, kNotFinite };

QueryState StateOfQuery(std::span<const float> vector) {
  if (!std::ranges::all_of(vector, [](float value) { return std::isfinite(value); })) {
    return QueryState::kNotFinite;
  }
  return std::ranges::count(vector, 0.0F) == std::ssize(vector) ? QueryState::kZero
                                                                : QueryState::kSound;
}

// Turns packed rows into lines. A row's result is its QueryState and a text of its picks.
class LineMaker {
 public:
  LineMaker(const Config& config, const Matching& matching, const Catalog& catalog, int64_t top,
            PredictionWriter* writer, Recommended& counts)
      : kept_(config.data.spec.kept.size()),
        candidate_columns_(matching.candidates.data.spec.kept.size()),
        catalog_(catalog),
        top_(top),
        writer_(writer),
        counts_(counts) {}

  absl::Status Write(std::string_view packed) {
    while (!packed.empty()) SHOAL_RETURN_IF_ERROR(AddRow(packed));
    return Flush();
  }

 private:
  absl::Status AddRow(std::string_view& packed) {
    ++rows_;
    const auto skipped = TakeBytes<bool>(packed);
    const auto state = TakeBytes<QueryState>(packed);
    std::string_view picks = TakeText(packed);
    for (std::string& cell : kept_) cell = TakeText(packed);
    if (skipped) return AddLine(0, std::nullopt);
    if (state == QueryState::kNotFinite) {
      return BadInput("row ", rows_, " of the data: the query is not finite; ", kNotFiniteCause);
    }
    int64_t rank = 0;
    while (!picks.empty()) {
      SHOAL_RETURN_IF_ERROR(AddLine(++rank, TakeBytes<BestCandidates::Pick>(picks)));
    }
    counts_.zero_queries += state == QueryState::kZero ? 1 : 0;
    counts_.short_lists += rank < top_ ? 1 : 0;
    return rank > 0 ? absl::OkStatus() : AddLine(0, std::nullopt);
  }

  absl::Status AddLine(int64_t rank, const std::optional<BestCandidates::Pick>& pick) {
    constexpr size_t kMostBytes = 1 << 20;
    const size_t first_cell = lines_.kept.size();
    lines_.kept.insert(lines_.kept.end(), kept_.begin(), kept_.end());
    if (pick) {
      lines_.kept.push_back(std::to_string(rank));
      SHOAL_RETURN_IF_ERROR(catalog_.AppendCells(pick->place, lines_.kept));
    } else {
      lines_.kept.resize(lines_.kept.size() + 1 + candidate_columns_);
    }
    lines_.predictions.push_back(pick ? static_cast<float>(pick->score) : NAN);
    ++lines_.count;
    ++counts_.lines;
    for (const std::string& cell : std::span(lines_.kept).subspan(first_cell)) {
      bytes_ += sizeof(std::string) + cell.size();
    }
    return bytes_ < kMostBytes ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    bytes_ = 0;
    return lines_.count == 0 ? absl::OkStatus() : writer_->Write(std::exchange(lines_, {}));
  }

  std::vector<std::string> kept_;  // Of the latest row.
  size_t candidate_columns_;
  const Catalog& catalog_;
  int64_t top_;
  PredictionWriter* writer_;
  Recommended& counts_;
  int64_t rows_ = 0;
  PredictedRows lines_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<Recommended> RecommendData(const Config& config, const Matching& matching,
                                          const Catalog& catalog, int64_t top, Cluster& cluster,
                                          Scorer& scorer, PredictionWriter* writer) {
  const World& world = cluster.world;
  BestCandidates best(*cluster.device, catalog, top);
  SHOAL_RETURN_IF_ERROR(
      world.Agree(best.Allocate(SliceSize(config.train.batch, world.rank(), world.size()))));
  const int64_t width = EmbeddingWidth(config.model);
  const auto pack = [&](const StepResult& step,
                        const SliceNotes& notes) -> absl::StatusOr<std::string> {
    std::vector<BestCandidates::Query> queries(step.batch.real_samples);
    std::vector<QueryState> states;
    std::optional<RowItems> items;
    if (matching.is_next_item) items.emplace(step.batch, matching.match.candidate);
    for (BestCandidates::Query& query : queries) {
      const std::span<const float> vector =
          step.outputs.subspan(states.size() * width, matching.dim);
      if (states.emplace_back(StateOfQuery(vector)) != QueryState::kNotFinite) {
        query.vector = vector;
      }
      if (items) query.left_out = items->Next();
      std::ranges::sort(query.left_out);
    }
    const auto find = [&](const OnProgress& on_progress) {
      const Wait wait(world, "the candidates to be scored");
      return best.Find(queries, on_progress);
    };
    SHOAL_RETURN_IF_ERROR(WorkInStep(world, config.cluster.timeout_s, find));
    return PackSlice(config, notes, [&](int64_t row, std::string& bytes) {
      std::string picks;
      PutArray(std::span(queries[row].picks), picks);
      PutBytes(states[row], bytes);
      PutText(picks, bytes);
    });
  };
  Recommended result;
  LineMaker lines(config, matching, catalog, top, writer, result);
  const auto write = [&](std::string_view packed) { return lines.Write(packed); };
  SHOAL_ASSIGN_OR_RETURN(result.rows, ScoreInOrder(config, cluster, scorer, pack, write));
  return result;
}

}  // namespace shoal
