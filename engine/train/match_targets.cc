#include "engine/train/match_targets.h"

namespace shoal {

MatchTargets::MatchTargets(const Config& config) {
  for (int task = 0; task < std::ssize(config.tasks); ++task) {
    if (config.tasks[task].loss == LossKind::kRetrieval) {
      candidates_.emplace_back(task, CandidateKeys(config, task));
    } else if (config.tasks[task].loss == LossKind::kNextItem) {
      items_.emplace_back(task, config.model.graph.tasks()[task].match.value().candidate);
    }
  }
}

MatchTargets::Buffers MatchTargets::Allocate(Arena& arena, int64_t samples) const {
  if (candidates_.empty()) return {};
  return {arena.New<uint64_t>((candidates_.back().first + 1) * samples),
          arena.New<int32_t>(samples + 1)};
}

void MatchTargets::LoadKeys(Stream& stream, const Batch& batch, const Buffers& buffers) const {
  for (const auto& [task, keys] : candidates_) {
    keys.Write(stream, batch, buffers.offsets, buffers.candidate_keys + task * batch.samples);
  }
}

void MatchTargets::WriteTokenScales(const Batch& batch, std::span<float> scales) const {
  for (const auto& [task, feature] : items_) {
    SHOAL_CHECK(feature < std::ssize(batch.global_targets));
    const int64_t targets = batch.global_targets[feature];
    scales[task] = targets > 0 ? 1 / static_cast<float>(targets) : 0;
  }
}

}  // namespace shoal
