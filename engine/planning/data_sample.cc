#include <algorithm>
#include <utility>

#include "engine/planning/problem.h"
#include "io/batches/batch_reader.h"

namespace shoal {
namespace {

constexpr int64_t kMostRecords = 8192;
constexpr int64_t kMostItems = 1 << 20;  // Ids and bags.
// Few enough that long bags do not overshoot that by much.
constexpr int64_t kRecordsAtOnce = 32;
// The records are drawn from a window, which has to be read whole.
constexpr int64_t kMostWindowRecords = 1 << 15;
constexpr int64_t kMostWindowCells = 1 << 20;
constexpr int64_t kMostWindowBytes = 64'000'000;

class Collector {
 public:
  explicit Collector(const Config& config)
      : tables_(config.tables),
        features_(config.features),
        ids_(config.tables.size()),
        bags_(config.tables.size()),
        tokens_(config.features.size()) {}

  bool full() const { return records_ >= kMostRecords || items_ >= kMostItems; }

  double items_per_record() const { return static_cast<double>(items_) / std::max(1, records_); }

  void Add(const Batch& batch) {
    const int64_t* id = batch.ids.data();
    const int32_t* lengths = batch.lengths.data();
    for (size_t index = 0; index < features_.size(); ++index) {
      const FeatureSpec& feature = features_[index];
      for (int32_t sample = 0; sample < batch.real_samples; ++sample) {
        const int32_t bag = bags_[feature.table]++;
        for (int32_t i = 0; i < lengths[sample]; ++i) {
          if (feature.pooling == Pooling::kNone) {
            tokens_[index].push_back({*id, records_ + sample, records_ + sample});
          }
          ids_[feature.table].push_back({*id++, records_ + sample, bag});
        }
        items_ += 1 + lengths[sample];
      }
      lengths += batch.samples;
    }
    records_ += static_cast<int32_t>(batch.real_samples);
  }

  DataSample Finish(absl::Status status) && {
    DataSample sample = {.records = records_, .status = std::move(status)};
    for (size_t i = 0; i < ids_.size(); ++i) {
      sample.tables.emplace_back(std::move(ids_[i]), records_,
                                 tables_[i].keyed ? tables_[i].rows : 0);
    }
    for (size_t i = 0; i < tokens_.size() && records_ > 0; ++i) {
      const TableSpec& table = tables_[features_[i].table];
      sample.mean_lengths.push_back(static_cast<double>(tokens_[i].size()) / records_);
      sample.sequences.emplace_back(std::move(tokens_[i]), records_, table.keyed ? table.rows : 0);
    }
    return sample;
  }

 private:
  const std::vector<TableSpec>& tables_;
  const std::vector<FeatureSpec>& features_;
  std::vector<std::vector<TableSample::Id>> ids_;  // By table.
  std::vector<int32_t> bags_;
  std::vector<std::vector<TableSample::Id>> tokens_;  // By feature.
  int32_t records_ = 0;
  int64_t items_ = 0;
};

absl::Status Collect(const Config& config, const std::vector<std::string>& files,
                     Collector& collector) {
  const DataSpec& spec = config.data.spec;
  const int64_t columns = std::ssize(spec.numeric) + std::ssize(spec.features);
  const std::unique_ptr<Device> host = OpenCpuDevice(0);
  SHOAL_ASSIGN_OR_RETURN(
      const std::unique_ptr<BatchReader> reader,
      OpenBatchReader(*host, spec,
                      {.files = files,
                       .batch = std::min(kRecordsAtOnce, config.train.batch),
                       .shuffle = std::min({config.data.shuffle.value_or(INT64_MAX),
                                            kMostWindowRecords, kMostWindowCells / columns}),
                       .seed = config.seed,
                       .window_bytes = kMostWindowBytes,
                       .skips_group = true}));
  while (!collector.full()) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, reader->Next());
    if (batch == nullptr) break;
    collector.Add(*batch);
  }
  return absl::OkStatus();
}

}  // namespace

DataSample SampleData(const Config& config) {
  Collector collector(config);
  absl::Status status = Collect(config, config.data.train, collector);
  Collector evaluation(config);
  if (!config.data.eval.empty()) {  // An evaluation reports its bad records itself.
    Collect(config, config.data.eval, evaluation).IgnoreError();
  }
  const double growth = evaluation.items_per_record() / std::max(1.0, collector.items_per_record());
  DataSample sample = std::move(collector).Finish(std::move(status));
  sample.evaluation_ids = growth;
  return sample;
}

}  // namespace shoal
