#include "tests/benchmarks/programs/tables_case.h"

#include <algorithm>
#include <cmath>

#include "io/batches/batch_reader.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/tables/table_rows.h"
#include "tests/sharding/reference_rules.h"

namespace shoal {
namespace {

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The largest difference, as a share of the largest expected value.
double Error(const std::vector<double>& actual, const std::vector<double>& expected) {
  double largest = 0;
  double error = 0;
  for (size_t k = 0; k < expected.size(); ++k) {
    largest = std::max(largest, std::abs(expected[k]));
    const double difference = std::abs(actual[k] - expected[k]);
    error = std::isnan(difference) ? INFINITY : std::max(error, difference);
  }
  return error / largest;
}

int64_t CountDistinctRows(const Batch& batch) {
  int64_t distinct = 0;
  const int64_t* next = batch.ids.data();
  for (const int64_t count : batch.ids_per_feature) {
    std::vector<int64_t> ids(next, next + count);
    std::ranges::sort(ids);
    distinct += std::unique(ids.begin(), ids.end()) - ids.begin();
    next += count;
  }
  return distinct;
}

}  // namespace

absl::StatusOr<TableInputs> TableInputs::Draw(Device& device, const Config& config) {
  TableInputs inputs = {.storage = Arena(device)};
  const int64_t samples = config.train.batch;
  const int64_t bags = samples * std::ssize(config.features);
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  SHOAL_ASSIGN_OR_RETURN(const auto reader, OpenBatchReader(device, config.data.spec,
                                                            {.batch = samples, .threads = 4}));
  for (int i = 0; i < kBatches; ++i) {
    SHOAL_ASSIGN_OR_RETURN(inputs.host.emplace_back(), reader->Next());
    const Batch& batch = *inputs.host.back();
    inputs.ids = 0;
    for (const int64_t count : batch.ids_per_feature) inputs.ids += count;
    auto* lengths = inputs.storage.New<int32_t>(bags);
    auto* ids = inputs.storage.New<int64_t>(inputs.ids);
    SHOAL_RETURN_IF_ERROR(inputs.storage.status());
    stream->Copy(lengths, batch.lengths.data(), bags);
    stream->Copy(ids, batch.ids.data(), inputs.ids);
    inputs.arrays.push_back({.lengths = lengths, .ids = ids});
  }
  inputs.distinct_rows = CountDistinctRows(*inputs.host[0]);

  const int64_t width = std::ssize(config.tables) * config.tables[0].dim;
  inputs.vectors = inputs.storage.NewMatrix(DType::kBf16, samples, width);
  inputs.gradient = inputs.storage.NewMatrix(DType::kBf16, samples, width);
  const Matrix wide = inputs.storage.NewMatrix(DType::kFp32, samples, width);
  SHOAL_RETURN_IF_ERROR(inputs.storage.status());
  stream->Launch(FillRandom{.values = wide, .range = 0.1F});
  stream->Launch(Convert{wide, inputs.gradient});
  inputs.host_gradient.resize(samples * wide.stride);
  stream->Copy(inputs.host_gradient.data(), inputs.gradient.At<Bf16>(0), samples * wide.stride);
  SHOAL_RETURN_IF_ERROR(stream->Synchronize());
  return inputs;
}

absl::StatusOr<std::unique_ptr<TablesCase>> TablesCase::Create(Device& device, const Config& config,
                                                               const TableInputs& inputs) {
  std::unique_ptr<TablesCase> self(new TablesCase(device, config, inputs));
  SHOAL_ASSIGN_OR_RETURN(self->main_, device.NewStream(Priority::kLow));
  SHOAL_ASSIGN_OR_RETURN(self->ahead_, device.NewStream(Priority::kHigh));
  LocalTablesSpec spec = {.tables = config.tables,
                          .shards = WholeShards(config.tables),
                          .max_samples = config.train.batch,
                          .vector_stride = inputs.vectors.stride};
  for (int table = 0; table < std::ssize(config.tables); ++table) {
    spec.features.push_back({.shard = table, .column = table * config.tables[0].dim});
  }
  SHOAL_ASSIGN_OR_RETURN(self->tables_, LocalTables::Create(device, *self->main_, spec));
  for (IdBatch& batch : self->batches_) {
    SHOAL_RETURN_IF_ERROR(self->tables_->Reserve(batch, config.train.batch, inputs.ids));
  }
  SHOAL_RETURN_IF_ERROR(self->SetLrFactor(1));
  SHOAL_RETURN_IF_ERROR(self->skip_.Allocate(device, 1));
  return self;
}

void TablesCase::Prepare(Stream& stream, IdBatch& batch, int64_t step) {
  tables_->Resolve(stream, batch, inputs_.arrays[step % TableInputs::kBatches]);
  tables_->Group(stream, batch);
}

void TablesCase::Update(const IdBatch& batch) {
  tables_->Update(*main_, batch, inputs_.gradient, step_.data(), skip_.data());
}

absl::StatusOr<std::vector<double>> TablesCase::ReadRow(int table, int64_t row) {
  const TableView& view = tables_->ViewOf(table);
  Buffer<float> wide;
  SHOAL_RETURN_IF_ERROR(wide.Allocate(device_, view.dim(), Memory::kStaging));
  main_->Launch(CopyRows{view, row, FloatMatrix(wide.data(), 1, view.dim())});
  SHOAL_RETURN_IF_ERROR(main_->Synchronize());
  return std::vector<double>(wide.data(), wide.data() + view.dim());
}

int TablesCase::BagLength(int table) const {
  return static_cast<int>(inputs_.host[0]->ids_per_feature[table] / config_.train.batch);
}

absl::Status TablesCase::SetLrFactor(float factor) {
  return step_.Assign(device_, *main_, std::array{StepValues{.lr_factor = factor}});
}

absl::Status TablesCase::CheckBag(int table, int64_t sample, const int64_t* ids) {
  const int length = BagLength(table);
  const int dim = config_.tables[table].dim;
  std::vector<double> expected(dim);
  for (int i = 0; i < length; ++i) {
    SHOAL_ASSIGN_OR_RETURN(const std::vector<double> row, ReadRow(table, ids[sample * length + i]));
    std::ranges::transform(expected, row, expected.begin(), std::plus());
  }
  std::vector<Bf16> pooled(dim);
  main_->Copy(pooled.data(), inputs_.vectors.At<Bf16>(sample, int64_t{table} * dim), dim);
  SHOAL_RETURN_IF_ERROR(main_->Synchronize());
  std::vector<double> actual(dim);
  std::ranges::transform(pooled, actual.begin(), [](Bf16 value) { return Load(&value); });
  if (Error(actual, expected) <= 1.0 / 200) return absl::OkStatus();
  return absl::InternalError(Cat("wrong lookup in table ", config_.tables[table].name));
}

// The row of the first id, after the first step.
std::vector<double> TablesCase::ExpectedRow(int table, const int64_t* ids, double lr_factor,
                                            std::vector<double> row) const {
  const int length = BagLength(table);
  const TableSpec& spec = config_.tables[table];
  const ReferenceRule& rule = ReferenceRuleOf(spec.optimizer);
  std::vector<double> g(spec.dim);
  std::vector<double> m(spec.dim);
  std::vector<double> v(spec.dim);
  double s = 0;
  const auto apply = [&] {
    rule.apply({spec.optimizer.hyper, lr_factor * spec.optimizer.hyper.lr, 1}, g, {row, m, v, s});
    std::ranges::fill(g, 0);
  };
  for (int64_t i = 0; i < config_.train.batch * length; ++i) {
    if (ids[i] != ids[0]) continue;
    const int64_t first = i / length * inputs_.gradient.stride + int64_t{table} * spec.dim;
    for (int k = 0; k < spec.dim; ++k) g[k] += Load(&inputs_.host_gradient[first + k]);
    if (rule.per_occurrence) apply();
  }
  if (!rule.per_occurrence) apply();
  return row;
}

absl::Status TablesCase::Check() {
  const int64_t samples = config_.train.batch;
  Prepare(*main_, batches_[0], 0);
  tables_->Lookup(*main_, batches_[0], inputs_.vectors);
  const DType type = config_.tables[0].dtype;
  const double tolerance = type == DType::kFp32 ? 1e-4 : type == DType::kFp16 ? 1.1e-3 : 8e-3;
  std::vector<std::pair<const int64_t*, std::vector<double>>> before;
  float factor = 1;  // Raised until a row that was not updated would fail.
  const int64_t* ids = inputs_.host[0]->ids.data();
  for (int table = 0; table < std::ssize(config_.tables); ++table) {
    SHOAL_RETURN_IF_ERROR(CheckBag(table, samples - 1 - table, ids));
    SHOAL_ASSIGN_OR_RETURN(const std::vector<double> row, ReadRow(table, ids[0]));
    while (Error(row, ExpectedRow(table, ids, factor, row)) < 4 * tolerance) factor *= 4;
    before.emplace_back(ids, row);
    ids += samples * BagLength(table);
  }
  SHOAL_RETURN_IF_ERROR(SetLrFactor(factor));
  Update(batches_[0]);
  for (int table = 0; table < std::ssize(config_.tables); ++table) {
    const auto& [first_ids, old_row] = before[table];
    SHOAL_ASSIGN_OR_RETURN(const std::vector<double> row, ReadRow(table, first_ids[0]));
    if (Error(row, ExpectedRow(table, first_ids, factor, old_row)) <= tolerance) continue;
    return absl::InternalError(Cat("wrong update in table ", config_.tables[table].name));
  }
  return SetLrFactor(1);
}

absl::StatusOr<TableTimes> TablesCase::Time(int rounds) {
  constexpr int kSteps = TableInputs::kBatches;
  const auto mark = [&](Stream& stream) {
    std::unique_ptr<Event> event = device_.NewEvent();
    stream.Record(*event);
    return event;
  };
  // Round 0 of each loop is the warm-up.
  std::vector<double> phases[4];
  for (int round = 0; round <= rounds; ++round) {
    std::vector<std::unique_ptr<Event>> marks;
    marks.push_back(mark(*main_));
    for (int step = 0; step < kSteps; ++step) {
      Prepare(*main_, batches_[0], step);
      marks.push_back(mark(*main_));
      tables_->Lookup(*main_, batches_[0], inputs_.vectors);
      marks.push_back(mark(*main_));
      Update(batches_[0]);
      marks.push_back(mark(*main_));
    }
    SHOAL_RETURN_IF_ERROR(main_->Synchronize());
    if (round == 0) continue;
    for (std::vector<double>& phase : phases) phase.push_back(0);
    for (size_t i = 1; i < marks.size(); ++i) {
      phases[(i - 1) % 3].back() += marks[i]->MillisecondsSince(*marks[i - 1]) / kSteps;
    }
    phases[3].back() = marks.back()->MillisecondsSince(*marks.front()) / kSteps;
  }
  TableTimes times = {Median(phases[0]), Median(phases[1]), Median(phases[2]), Median(phases[3])};
  times.step = times.serial;
  if (device_.kind() == DeviceKind::kCpu) return times;  // Its streams do not overlap.

  std::vector<std::unique_ptr<Event>> ends;
  Prepare(*ahead_, batches_[0], 0);
  for (int64_t step = 0; step < int64_t{kSteps} * (rounds + 1); ++step) {
    main_->WaitFor(*ahead_);
    ahead_->WaitFor(*main_);
    Prepare(*ahead_, batches_[(step + 1) % 2], step + 1);
    tables_->Lookup(*main_, batches_[step % 2], inputs_.vectors);
    Update(batches_[step % 2]);
    if ((step + 1) % kSteps == 0) ends.push_back(mark(*main_));
  }
  SHOAL_RETURN_IF_ERROR(device_.Synchronize());
  std::vector<double> steps;
  for (int i = 1; i <= rounds; ++i)
    steps.push_back(ends[i]->MillisecondsSince(*ends[i - 1]) / kSteps);
  times.step = Median(steps);

  uint64_t dropped = 0;
  main_->Copy(&dropped, tables_->dropped_updates(), 1);
  SHOAL_RETURN_IF_ERROR(main_->Synchronize());
  if (dropped > 0) return absl::InternalError("updates were dropped, which would flatter the time");
  return times;
}

}  // namespace shoal
