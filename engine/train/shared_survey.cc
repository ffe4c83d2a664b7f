#include "engine/train/shared_survey.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "engine/cluster/cluster.h"
#include "engine/cluster/in_step.h"
#include "io/batches/lanes/holdout_survey.h"
#include "io/characters.h"

namespace shoal {

absl::Status SurveyHoldout(DataConfig& data, const World& world, double timeout_s,
                           Reporter& reporter) {
  using Clock = std::chrono::steady_clock;
  LanePlan plan = *data.train_lanes;
  const HoldoutSurvey survey = {data.spec, data.holdout, data.train, plan};
  const size_t ranks = world.size();
  const size_t splits = plan.splits.size();
  std::vector<size_t> own;
  for (size_t split = world.rank(); split < splits; split += ranks) own.push_back(split);
  const int threads = CountThreads(world);
  Clock::time_point worth_a_note = Clock::now() + std::chrono::seconds(5);
  std::vector<SplitSurvey> found;
  const auto read = [&](const OnProgress& on_progress) -> absl::Status {
    const auto go_on = [&] {
      on_progress();
      if (Clock::now() < worth_a_note) return;
      worth_a_note = Clock::time_point::max();
      const std::string& column = data.holdout.column;
      reporter.Note(
          Cat(column.empty() ? "counting the rows" : Cat("reading column ", Excerpt(column)),
              " to find the holdout"));
    };
    SHOAL_ASSIGN_OR_RETURN(found, survey.Read(own, threads, go_on));
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, timeout_s, read));

  found.resize((splits + ranks - 1) / ranks);
  const std::vector<SplitSurvey> by_rank = world.AllGather<SplitSurvey>(found);
  std::vector<SplitSurvey> all;
  for (size_t split = 0; split < splits; ++split) {
    all.push_back(by_rank[split % ranks * found.size() + split / ranks]);
  }
  SHOAL_ASSIGN_OR_RETURN(HoldoutSurvey::Verdict verdict, world.Agree(survey.Judge(all)));
  for (const SplitSurvey& split : all) plan.sides.push_back(split.sides);
  reporter.Note(verdict.note);
  if (!verdict.warning.empty()) reporter.Warn(verdict.warning);
  plan.latest_time = std::move(verdict.latest_time);
  data.train_lanes = std::make_shared<LanePlan>(std::move(plan));
  return absl::OkStatus();
}

}  // namespace shoal
