// Surveys the files for their plan.
#include <algorithm>
#include <utility>

#include "io/batches/lanes/lane_plan.h"
#include "io/batches/lanes/packed_rows.h"
#include "io/dataset/each_file.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/spec_views.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

// A survey may read this share of a file of text, within these bounds.
int64_t SampleBytes(const std::string& path) {
  constexpr int64_t kShare = 128;
  constexpr int64_t kLeast = 1 << 18;
  constexpr int64_t kMost = 1 << 21;
  return std::clamp(StatInputFile(path).value_or(InputStat()).bytes / kShare, kLeast, kMost);
}

// Damage comes up in the pass that reaches it.
int64_t SampleRowBytes(const DataSpec& spec, const std::string& path) {
  int64_t bytes = 0;
  VisitSamples(spec, path, [&](const Samples& samples) {
    bytes = PackedRows::MeanBytes(spec, samples);
    return false;
  }).IgnoreError();
  return bytes;
}

}  // namespace

absl::Status NoRows(const std::vector<std::string>& files) {
  if (files.empty()) return BadInput("there are no data files");
  if (files.size() == 1 && IsFrame(files.front())) return BadInput(files.front(), " has no rows");
  if (files.size() == 1) return BadInput(files.front(), ": the file has no rows");
  return BadInput(files.front(), " to ", files.back(), ": the ", files.size(),
                  " files have no rows");
}

absl::StatusOr<LanePlan> PlanLanes(const DataSpec& spec, const std::vector<std::string>& files,
                                   const LaneRequest& request,
                                   absl::FunctionRef<void()> on_progress) {
  const DataSpec read = WithoutTwinsAndGroup(spec);
  const std::vector<std::string> names = NameEachDayOnce(files);
  const auto survey = [&](const std::string& path) {
    return SurveyFile(read, path, SampleBytes(path));
  };
  std::vector<FileSurvey> surveys;
  const auto add = [&](size_t /*place*/, absl::StatusOr<FileSurvey> file) {
    SHOAL_ASSIGN_OR_RETURN(surveys.emplace_back(), std::move(file));
    on_progress();
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(LookAtEachFile(names, survey, add));
  const auto largest = std::ranges::max_element(surveys, {}, &FileSurvey::records);
  if (largest == surveys.end() || largest->records == 0) return NoRows(files);
  LanePlan plan = DealSplits(surveys, request);
  plan.row_bytes = SampleRowBytes(read, names[largest - surveys.begin()]);
  return plan;
}

}  // namespace shoal
