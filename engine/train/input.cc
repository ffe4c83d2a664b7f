#include "engine/train/input.h"

#include <algorithm>
#include <utility>

#include "engine/cluster/stop_signal.h"
#include "engine/train/data_files.h"
#include "engine/train/file_guard.h"

namespace shoal {
namespace {

int ReaderThreads(const Cluster& cluster) {
  constexpr int kMost = 32;
  // On the CPU the cores are for the model; on a GPU only one is, to drive it.
  const bool cpu = cluster.device->kind() == DeviceKind::kCpu;
  return std::clamp(cpu ? cluster.threads / 4 + 1 : cluster.threads - 1, 2, kMost);
}

// What a rank tells the others of its slice.
struct SliceReport {
  bool failed = false;
  bool ended = false;
  bool alarm = false;
  int signal = 0;
  int64_t samples = 0;
  int64_t samples_of_lanes = 0;
  int64_t bad_rows = 0;
  int64_t positives = 0;
};

}  // namespace

InputPass::InputPass(Cluster& cluster, const ReadOptions& options, RunState* run)
    : cluster_(&cluster),
      run_(run),
      has_one_lane_(options.plan == nullptr || options.plan->lanes == 1),
      next_batch_(options.start.batch),
      batch_before_(next_batch_),
      records_(options.first_record) {}

InputPass::InputPass(InputPass&&) noexcept = default;
InputPass& InputPass::operator=(InputPass&&) noexcept = default;

absl::StatusOr<InputPass> InputPass::ForTraining(const Config& config, Cluster& cluster,
                                                 const std::vector<int64_t>& bucket_rows,
                                                 int64_t epoch, std::shared_ptr<BatchShelf> shelf,
                                                 RunState* run) {
  ReadOptions options = TrainingData(config.data);
  options.epoch = epoch;
  options.bucket_rows = bucket_rows;
  options.shelf = std::move(shelf);
  if (run != nullptr) {
    options.first_record = run->record;
    options.start = run->position;
  }
  return Open(config, cluster, std::move(options), run, &RunState::train_files);
}

absl::StatusOr<InputPass> InputPass::ForEvaluation(const Config& config, Cluster& cluster,
                                                   const std::vector<int64_t>& bucket_rows,
                                                   std::shared_ptr<BatchShelf> shelf,
                                                   RunState* run) {
  ReadOptions options = EvaluationData(config.data);
  options.bucket_rows = bucket_rows;
  options.shelf = std::move(shelf);
  return Open(config, cluster, std::move(options), run,
              config.data.holdout > 0 ? &RunState::train_files : &RunState::eval_files);
}

absl::StatusOr<InputPass> InputPass::Open(const Config& config, Cluster& cluster,
                                          ReadOptions options, RunState* run,
                                          std::vector<DataFile> RunState::*files) {
  const World& world = cluster.world;
  options.batch = config.train.batch;
  options.rank = world.rank();
  options.ranks = world.size();
  options.seed = config.seed;
  options.threads = ReaderThreads(cluster);
  InputPass pass(cluster, options, run);
  if (run != nullptr) {
    pass.guard_ = std::make_unique<FileGuard>(world, config.cluster.timeout_s, run->*files);
    SHOAL_RETURN_IF_ERROR(pass.guard_->Start(options));
  }
  SHOAL_ASSIGN_OR_RETURN(pass.reader_,
                         world.Agree(OpenBatchReader(*cluster.device, config.data.spec, options)));
  pass.lanes_before_ = pass.reader_->positions();
  return pass;
}

InputPass::~InputPass() {
  const Wait wait(cluster_->world, "its readers to stop");
  guard_.reset();
  reader_.reset();
}

absl::StatusOr<std::shared_ptr<const Batch>> InputPass::Next(int request) {
  const TraceRange range(*cluster_->device, "wait for input");
  batch_before_ = next_batch_;
  lanes_before_ = reader_->positions();
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<Batch> batch, NextEvenIfEmpty(request));
    if (batch == nullptr || batch->global_real_samples > 0) return batch;
  }
}

absl::StatusOr<std::shared_ptr<Batch>> InputPass::NextEvenIfEmpty(int request) {
  const World& world = cluster_->world;
  auto batch = [&] {
    const Wait wait(world, "its next batch of data");
    return reader_->Next();
  }();
  const bool own_ended = batch.ok() && *batch == nullptr;
  if (own_ended && world.size() > 1 && !has_one_lane_) batch = reader_->Padding();
  const Batch* own = batch.ok() ? batch->get() : nullptr;
  const int own_signal = StopSignal();
  // A rank that went on alone would wait for ever.
  const std::vector<SliceReport> reports = world.AllGatherOne(
      SliceReport{.failed = !batch.ok(),
                  .ended = own_ended,
                  .alarm = guard_ != nullptr && guard_->TakeAlarm(),
                  .signal = own_signal != 0 ? own_signal : request,
                  .samples = own != nullptr ? own->real_samples : 0,
                  .samples_of_lanes = own != nullptr ? own->global_real_samples : 0,
                  .bad_rows = std::ssize(notes().bad_rows),
                  .positives = notes().positives});
  SliceReport all = {.ended = true};
  bool disagree = false;
  for (const SliceReport& report : reports) {
    all.failed |= report.failed;
    all.ended &= report.ended;
    all.alarm |= report.alarm;
    all.samples += report.samples;
    all.positives += report.positives;
    disagree |= has_one_lane_ && report.samples_of_lanes != reports[0].samples_of_lanes;
    if (report.signal != 0) stop_signal_ = report.signal;
  }
  // A file that has changed is the likely cause of a failure, and spoils a pass that seems whole.
  if (guard_ != nullptr && (all.failed || all.ended || all.alarm || disagree)) {
    SHOAL_RETURN_IF_ERROR(guard_->Check());
  }
  if (all.failed) return world.Agree(batch.status());
  if (disagree) {
    return World::OnAllRanks(
        BadInput("the ranks read different numbers of rows; every host must "
                 "see the same data files, and they must not change"));
  }
  ++next_batch_;
  records_ += all.samples;
  global_positives_ = all.positives;
  global_bad_rows_ = 0;
  for (int rank = 0; rank < world.size(); ++rank) NoteBadRows(rank, reports[rank].bad_rows);
  if (!all.ended) {
    (*batch)->global_real_samples = all.samples;
    if (world.size() > 1) (*batch)->all_counts = world.AllGather<int32_t>((*batch)->Counts());
    return batch;
  }
  const absl::Status left = skipped_.CheckSomeAreLeft(records_);
  if (!left.ok()) return World::OnAllRanks(left);
  return nullptr;
}

void InputPass::UpdateRun() {
  guard_->Collect();
  const size_t lanes = lanes_before_.size();
  const auto all = cluster_->world.AllGather<std::optional<LanePosition>>(lanes_before_);
  run_->position = {batch_before_, std::vector<LanePosition>(lanes)};
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i]) run_->position.lanes[i % lanes] = *all[i];
  }
}

void InputPass::NoteBadRows(int rank, int64_t count) {
  const World& world = cluster_->world;
  global_bad_rows_ += count;
  skipped_.count += count;
  for (int64_t i = 0; i < count && skipped_.causes.size() < kMostCausesShown; ++i) {
    std::string& cause = skipped_.causes.emplace_back();
    if (rank == world.rank()) cause = std::string(notes().bad_rows[i].cause.message());
    world.Broadcast(cause, rank);
  }
}

}  // namespace shoal
