#include "io/batches/label_moments.h"

#include <algorithm>
#include <cmath>

#include "io/batches/lanes/lane_source.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

int64_t RecordsOfPlan(const LanePlan& plan) {
  int64_t records = 0;
  for (const Split& split : plan.splits) records += split.records;
  return records;
}

class MomentSampler {
 public:
  MomentSampler(const LaneSetting& setting, absl::FunctionRef<void()> on_progress)
      : setting_(setting), on_progress_(on_progress), moments_(setting.spec.labels.size()) {}

  // Reads lane after lane, up to about `most_rows` on both sides of the holdout.
  void ReadPass(int64_t most_rows) {
    constexpr int64_t kRecordsAtOnce = 256;
    Samples samples;
    for (int64_t lane = 0; lane < setting_.plan->lanes; ++lane) {
      LaneSource source(setting_, lane, {}, /*threads=*/1);
      for (LaneChunk chunk; !chunk.is_last && source.records() < most_rows;) {
        chunk = source.Next(kRecordsAtOnce);
        const RecordChunk& rows = chunk.rows;
        samples.Reset(setting_.spec);
        if (rows.size() > 0 && !rows.decoder->Decode(rows.records, true, samples).ok()) return;
        Add(samples);
      }
      most_rows -= source.records();
    }
  }

  // Reads the starts of the splits under evenly spaced records, so that larger ones count more.
  void ReadPlaces(int64_t rows) {
    constexpr int64_t kPlaces = 64;
    LanePlan plan = *setting_.plan;
    if (plan.lanes == 1) {  // Its files are not cut.
      const LaneRequest request = {.lanes = kPlaces, .contiguous = true};
      plan = PlanLanes(setting_.spec, setting_.options.files, request, on_progress_).value_or(plan);
    }
    const auto all = static_cast<double>(RecordsOfPlan(plan));
    const auto places_before = [&](int64_t record) {
      return std::llround(static_cast<double>(record) / all * kPlaces);
    };
    int64_t begin = 0;
    for (size_t i = 0; i < plan.splits.size(); begin += plan.splits[i++].records) {
      const Split& split = plan.splits[i];
      int64_t left = (places_before(begin + split.records) - places_before(begin)) * rows / kPlaces;
      if (left == 0) continue;
      const auto visit = [&](const Samples& samples) {
        Add(samples);
        return (left -= samples.size()) > 0;
      };
      VisitSamples(setting_.spec, setting_.names[split.file], visit, plan.PartOf(i)).IgnoreError();
    }
  }

  const std::vector<LabelMoments>& moments() const { return moments_; }

 private:
  void Add(const Samples& samples) {
    const size_t tasks = moments_.size();
    for (size_t i = 0; i < samples.labels.size(); ++i) {
      const float label = samples.labels[i];
      if (samples.weights[i / tasks] > 0 && !std::isnan(label)) moments_[i % tasks].Add(label);
    }
    on_progress_();
  }

  const LaneSetting& setting_;
  const absl::FunctionRef<void()> on_progress_;
  std::vector<LabelMoments> moments_;
};

}  // namespace

// Welford's update, which loses no digits to a large mean.
void LabelMoments::Add(double label) {
  const double distance = label - mean;
  mean += distance / static_cast<double>(++count);
  squares += distance * (label - mean);
}

double LabelMoments::deviation() const {
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

std::vector<LabelMoments> SampleLabelMoments(const DataSpec& spec, const ReadOptions& pass,
                                             absl::FunctionRef<void()> on_progress,
                                             int64_t most_rows) {
  constexpr int64_t kMostBytes = 128 << 20;
  DataSpec read = WithoutTwinsAndGroup(spec);
  const bool is_synthetic = spec.format == DataFormat::kSynthetic;
  if (is_synthetic) {  // Its labels depend on no other column.
    read.numeric.clear();
    read.features.clear();
  }
  const LaneSetting setting(read, pass);
  const int64_t rows =
      std::min(most_rows, kMostBytes / std::max<int64_t>(1, setting.plan->row_bytes));
  MomentSampler sampler(setting, on_progress);
  if (is_synthetic || RecordsOfPlan(*setting.plan) <= rows) {
    sampler.ReadPass(is_synthetic ? rows : 2 * rows);  // The records of text are an estimate.
  } else {
    sampler.ReadPlaces(rows);
  }
  return sampler.moments();
}

}  // namespace shoal
