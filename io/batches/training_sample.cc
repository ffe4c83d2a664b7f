#include "io/batches/training_sample.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "io/batches/lanes/lane_source.h"
#include "io/formats/spec_views.h"
#include "kernels/runtime/host_device.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

int64_t RecordsOfPlan(const LanePlan& plan) {
  int64_t records = 0;
  for (const Split& split : plan.splits) records += split.records;
  return records;
}

// Leaves no records to the splits that reach into the last share of them, but for the first.
void PassOverLast(double share, LanePlan& plan) {
  double left = (1 - share) * static_cast<double>(RecordsOfPlan(plan));
  for (Split& split : plan.splits) {
    left -= static_cast<double>(split.records);
    if (left < 0 && &split != &plan.splits.front()) split.records = 0;
  }
}

// Holds at most so many of the rows that it is offered. Each has the same chance, which is halved
// whenever they are too many.
class ThinnedRows {
 public:
  ThinnedRows(size_t width, int64_t most_rows)
      : width_(width),
        most_rows_(std::min<size_t>(most_rows, kMostValues / std::max<size_t>(1, width))) {}

  int64_t offered() const { return offered_; }

  void Offer(const float* row) {
    const uint64_t draw = RandomBits(0, offered_++);
    if (draw > bound_) return;
    draws_.push_back(draw);
    values_.insert(values_.end(), row, row + width_);
    if (draws_.size() > most_rows_) Halve();
  }

  // By column, without NaN.
  std::vector<std::vector<float>> Columns() const {
    std::vector<std::vector<float>> columns(width_);
    for (std::vector<float>& column : columns) column.reserve(draws_.size());
    for (size_t i = 0; i < values_.size(); ++i) {
      if (!std::isnan(values_[i])) columns[i % width_].push_back(values_[i]);
    }
    return columns;
  }

 private:
  static constexpr size_t kMostValues = 1 << 23;

  void Halve() {
    bound_ /= 2;
    size_t kept = 0;
    for (size_t row = 0; row < draws_.size(); ++row) {
      if (draws_[row] > bound_) continue;
      for (size_t i = 0; i < width_; ++i) values_[kept * width_ + i] = values_[row * width_ + i];
      draws_[kept++] = draws_[row];
    }
    draws_.resize(kept);
    values_.resize(kept * width_);
  }

  const size_t width_;
  const size_t most_rows_;
  int64_t offered_ = 0;
  uint64_t bound_ = UINT64_MAX;
  std::vector<uint64_t> draws_;
  std::vector<float> values_;
};

class TrainingSampler {
 public:
  TrainingSampler(const LaneSetting& setting, int64_t most_rows,
                  absl::FunctionRef<void()> on_progress)
      : setting_(setting),
        on_progress_(on_progress),
        labels_(setting.spec.labels.size()),
        rows_(setting.spec.numeric.size(), most_rows) {}

  int64_t rows() const { return rows_.offered(); }
  absl::StatusOr<TrainingSample> Finish() const {
    SHOAL_RETURN_IF_ERROR(failure_);
    return TrainingSample{labels_, rows_.Columns()};
  }

  // Reads lane after lane, until it has about `most_rows`.
  void ReadPass(int64_t most_rows) {
    for (int64_t lane = 0; lane < setting_.plan->lanes; ++lane) {
      LaneSource source(setting_, lane, {}, /*threads=*/1);
      for (LaneChunk chunk; !chunk.is_last && rows() < most_rows;) {
        chunk = source.Next(kRecordsAtOnce);
        if (!Add(setting_.spec, chunk)) return;
      }
    }
  }

  // Reads the starts of the splits under evenly spaced records, so that larger ones count more.
  void ReadPlaces(int64_t count, int64_t records) {
    const LaneSetting places = SettingOfPlaces(count);
    const std::vector<Split>& splits = places.plan->splits;
    const auto all = static_cast<double>(RecordsOfPlan(*places.plan));
    const auto places_before = [&](int64_t record) {
      return std::llround(static_cast<double>(record) / all * static_cast<double>(count));
    };
    std::vector<int64_t> splits_of_lane(places.plan->lanes);
    int64_t begin = 0;
    for (size_t i = 0; i < splits.size(); begin += splits[i++].records) {
      const LanePlace start = {.split = splits_of_lane[splits[i].lane]++};
      const int64_t share = places_before(begin + splits[i].records) - places_before(begin);
      if (share == 0 || !failure_.ok()) continue;
      const int64_t wanted = CeilDiv(share * records, count);
      LaneSource source(places, splits[i].lane, start, /*threads=*/1);
      for (LaneChunk chunk; !chunk.is_last && source.records() < wanted;) {
        chunk = source.Next(std::min(kRecordsAtOnce, wanted - source.records()));
        if (chunk.start.place.split != start.split || !Add(places.spec, chunk)) break;
      }
    }
  }

 private:
  static constexpr int64_t kRecordsAtOnce = 256;

  LaneSetting SettingOfPlaces(int64_t count) {
    DataSpec spec = setting_.spec;
    // Ids would cost the most to read, but the features say how long a raw record is.
    if (spec.format != DataFormat::kHugectrRaw) spec.features.clear();
    ReadOptions options = setting_.options;
    if (options.holdout.rule.goes_by_place()) options.holdout = {};
    options.plan = setting_.plan;
    if (options.plan->lanes == 1) {  // Its files are not cut.
      const LaneRequest request = {.lanes = count, .contiguous = true};
      absl::StatusOr<LanePlan> cut = PlanLanes(spec, options.files, request, on_progress_);
      Note(cut.status());
      if (cut.ok() && options.holdout.rule.last > 0) PassOverLast(options.holdout.rule.last, *cut);
      if (cut.ok()) options.plan = std::make_shared<LanePlan>(*std::move(cut));
    }
    return {std::move(spec), std::move(options)};
  }

  void Note(const absl::Status& status) {
    if (!absl::IsInvalidArgument(status)) failure_.Update(status);
  }

  // Returns whether reading can go on.
  bool Add(const DataSpec& spec, const LaneChunk& chunk) {
    on_progress_();
    samples_.Reset(spec);
    const RecordChunk& rows = chunk.rows;
    const absl::Status decoded =
        rows.size() > 0 ? rows.decoder->Decode(rows.records, true, samples_) : absl::OkStatus();
    Note(chunk.failure);
    Note(decoded);
    if (!decoded.ok() || !failure_.ok()) return false;
    for (int64_t row = 0; row < samples_.size(); ++row) {
      if (samples_.weights[row] == 0) continue;
      rows_.Offer(samples_.numeric.data() + row * spec.numeric.size());
      for (size_t task = 0; task < labels_.size(); ++task) {
        const float label = samples_.labels[row * labels_.size() + task];
        if (!std::isnan(label)) labels_[task].Add(label);
      }
    }
    return true;
  }

  const LaneSetting& setting_;
  const absl::FunctionRef<void()> on_progress_;
  absl::Status failure_;
  Samples samples_;
  std::vector<Moments> labels_;
  ThinnedRows rows_;
};

}  // namespace

// Welford's update, which loses no digits to a large mean.
void Moments::Add(double value) {
  const double distance = value - mean;
  mean += distance / static_cast<double>(++count);
  squares += distance * (value - mean);
}

double Moments::deviation() const {
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

absl::StatusOr<TrainingSample> SampleTrainingRows(const DataSpec& spec, const ReadOptions& pass,
                                                  absl::FunctionRef<void()> on_progress,
                                                  const SampleLimits& limits) {
  constexpr int64_t kFileBytesPerPlace = 32'000'000;
  // These two count decoded rows.
  constexpr int64_t kBytesOfPlaces = 64 << 20;
  constexpr int64_t kBytesOfPass = 512 << 20;
  DataSpec read = WithoutTwinsAndGroup(spec);
  read.skip_bad_rows = true;
  for (NumericColumn& input : read.numeric) {
    input.marks_missing = input.transform != NumericTransform::kIsMissing;
  }
  const bool is_synthetic = spec.format == DataFormat::kSynthetic;
  if (is_synthetic) read.features.clear();  // No value depends on another column.
  const LaneSetting setting(read, pass);
  const LanePlan& plan = *setting.plan;
  const int64_t row_bytes = std::max<int64_t>(plan.row_bytes, 4 * (2 + std::ssize(read.numeric)));
  const int64_t rows = std::clamp<int64_t>(kBytesOfPlaces / row_bytes, 1, limits.rows);
  const int64_t bytes = std::reduce(plan.file_bytes.begin(), plan.file_bytes.end());
  const int64_t records = RecordsOfPlan(plan);
  // One rank reads the sample while the others wait, so of large data it is a small share.
  const int64_t places = std::clamp<int64_t>(bytes / kFileBytesPerPlace, limits.least_places, 64);
  const int64_t rows_of_places = std::min(rows, std::max<int64_t>(records / 64, 1 << 15));
  const int64_t whole_rows = bytes < limits.whole_bytes ? kBytesOfPass / row_bytes : rows_of_places;

  TrainingSampler sampler(setting, limits.rows, on_progress);
  if (is_synthetic) {
    sampler.ReadPass(rows);
  } else if (records <= whole_rows) {
    sampler.ReadPass(2 * whole_rows);  // The records of text are an estimate.
  } else {
    sampler.ReadPlaces(places, rows_of_places);
    // A file that cannot be cut may start with its held-out rows.
    if (sampler.rows() == 0) sampler.ReadPass(rows_of_places);
  }
  return sampler.Finish();
}

}  // namespace shoal
