#include "kernels/tuning/tuner.h"

#include <algorithm>
#include <utility>

namespace shoal {

std::optional<KernelSetting> Tuner::Choose(Stream& stream, const OpKey& key,
                                           absl::FunctionRef<std::unique_ptr<Tunable>()> describe) {
  const std::optional<TuningEntry> entry = table_.Find(key);
  const std::lock_guard lock(mutex_);
  if (survey_ && !survey_->contains(key)) survey_->emplace(key, describe());
  if (!entry) return std::nullopt;

  Resolved& resolved = resolved_[key];
  if (resolved.entry.kernel == entry->kernel) return resolved.setting;
  resolved = {.entry = *entry, .known = entry->kernel == kDefaultKernel};
  if (resolved.known) return std::nullopt;
  const std::vector<Candidate> candidates = describe()->Candidates(stream);
  const auto found = std::ranges::find(candidates, entry->kernel, &Candidate::name);
  resolved.known = found != candidates.end();
  if (resolved.known) return resolved.setting = found->setting;
  warn_(Cat("'", entry->kernel, "' is no known kernel for ", key.op, " ", key.params,
            ", which runs its default"));
  return std::nullopt;
}

void Tuner::StartSurvey() {
  const std::lock_guard lock(mutex_);
  survey_.emplace();
}

Survey Tuner::EndSurvey() {
  const std::lock_guard lock(mutex_);
  return *std::exchange(survey_, std::nullopt);
}

std::vector<TuningEntry> Tuner::UsedEntries() const {
  const std::lock_guard lock(mutex_);
  std::vector<TuningEntry> entries;
  for (const auto& [key, resolved] : resolved_) {
    if (resolved.known) entries.push_back(resolved.entry);
  }
  return entries;
}

}  // namespace shoal
