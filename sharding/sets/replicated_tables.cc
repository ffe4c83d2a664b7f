#include "sharding/sets/replicated_tables.h"

#include <limits>

#include "kernels/profile/work.h"
#include "optim/rules/dense_gradient.h"

namespace shoal {
namespace {

constexpr float kNoClamp = std::numeric_limits<float>::infinity();

// Rounded up so that the next table's rows are aligned for the kernels.
int64_t GradientSize(const TableView& view) {
  return view.sums_gradients ? RoundUp(view.rows * (view.dim() + view.blocks), kColumnGroup) : 0;
}

double GradientBytes(const AllReduce& gradients) {
  return static_cast<double>(gradients.count * SizeOf(DType::kFp32));
}

}  // namespace

absl::Status ReplicatedTables::Build(Stream& stream) {
  SHOAL_RETURN_IF_ERROR(BuildWholeTables(stream));
  zero_ = storage_.New<int32_t>(1);
  return AllocateGradients(stream);
}

absl::Status ReplicatedTables::AllocateGradients(Stream& stream) {
  std::vector<TableView> targets = tables().KernelViews();
  std::vector<TableView> sinks = tables().views();
  for (const TableView& view : sinks) gradients_.count += GradientSize(view);
  if (gradients_.count > std::numeric_limits<uint32_t>::max()) {
    return BadInput("the replicated tables that train have ", gradients_.count,
                    " values, and the limit is 2^32; choose another sharding for the largest");
  }
  float* next = gradients_.values = storage_.New<float>(gradients_.count);
  SHOAL_RETURN_IF_ERROR(storage_.status());
  std::vector<int32_t> first_runs = {0};
  for (TableView& sink : sinks) {
    const int64_t rows = sink.sums_gradients ? sink.rows : 0;
    sink.element_states = next;
    sink.row_states = next + rows * sink.dim();
    next += GradientSize(sink);
    first_runs.push_back(first_runs.back() + static_cast<int32_t>(rows));
  }
  for (TableView& target : targets) target.max_gradient = kNoClamp;

  SHOAL_RETURN_IF_ERROR(sinks_.Assign(device_, stream, sinks));
  SHOAL_RETURN_IF_ERROR(targets_.Assign(device_, stream, targets));
  SHOAL_RETURN_IF_ERROR(first_runs_.Assign(device_, stream, first_runs));
  listing_ = {
      .tables = sinks_.data(),
      .table_count = static_cast<int32_t>(sinks.size()),
      .gradients = gradients_.values,
      .rows = {.occurrences = storage_.New<Occurrence>(first_runs.back()),
               .runs = storage_.New<Run>(first_runs.back()),
               .run_rows = storage_.New<uint32_t>(tables().uses_host() ? first_runs.back() : 0),
               .first_run = first_runs_.data()},
      .row_count = first_runs.back()};
  return storage_.status();
}

void ReplicatedTables::PoolLocally(Stream& stream, const SetBatch& batch) const {
  tables().Lookup(stream, batch.ids, spec_.destination.values);
}

void ReplicatedTables::SumGradients(Stream& stream, const SetBatch& batch,
                                    const StepValues* step) const {
  if (gradients_.count == 0) return;
  stream.ZeroBytes(gradients_.values, gradients_.count * SizeOf(DType::kFp32));
  const Matrix& gradient = spec_.destination.gradient;
  tables().SumLongRuns(stream, batch.ids, gradient);
  for (UpdateRows update : tables().Updates(batch.ids, gradient, step, zero_)) {
    update.optimizer.rule = SparseRule(DenseGradient::kName);
    update.tables = sinks_.data();
    stream.Launch(update);
  }
  Account(stream, [&] { return KernelWork{"SumReplicaGradients", GradientBytes(gradients_)}; });
}

void ReplicatedTables::ApplyGradients(Stream& stream, const SetBatch& batch, const StepValues* step,
                                      const int32_t* skip) const {
  stream.Launch(listing_);
  tables().RouteRuns(stream, batch.ids, listing_.rows, listing_.row_count);
  const Matrix gradient = FloatMatrix(gradients_.values, 1, gradients_.count);
  for (UpdateRows update : tables().Updates(batch.ids, gradient, step, skip)) {
    update.optimizer.hyper.max_gradient = kNoClamp;
    update.tables = targets_.data();
    update.rows = listing_.rows;
    update.max_runs = listing_.row_count;
    stream.Launch(update);
  }
  Account(stream, [&] { return KernelWork{"UpdateReplicas", GradientBytes(gradients_)}; });
}

}  // namespace shoal
