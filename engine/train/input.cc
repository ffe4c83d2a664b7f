#include "engine/train/input.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "engine/cluster/in_step.h"
#include "engine/cluster/stop_signal.h"
#include "engine/train/data_files.h"
#include "engine/train/file_guard.h"
#include "sharding/collectives/gather.h"
#include "sharding/collectives/host_round.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

int ReaderThreads(const Cluster& cluster) {
  constexpr int kMost = 32;
  // On the CPU the cores are for the model; on a GPU only one is, to drive it.
  const bool cpu = cluster.device->kind() == DeviceKind::kCpu;
  return std::clamp(cpu ? cluster.threads / 4 + 1 : cluster.threads - 1, 2, kMost);
}

// What a rank tells the others of its slice. The ClassCounts of each task follow it, and then the
// targets of each sequence that has any.
struct SliceReport {
  int32_t failed = 0;
  int32_t ended = 0;
  int32_t alarm = 0;
  int32_t signal = 0;
  int32_t samples = 0;
  int32_t samples_of_lanes = 0;
  int32_t bad_rows = 0;
};
using ReportWords = std::array<int32_t, sizeof(SliceReport) / sizeof(int32_t)>;

// Returns the reports by rank, and replaces `classes` by the sums over all ranks. It adds those of
// the targets to `targets`.
std::vector<SliceReport> ReportsIn(const RoundValues& all, std::vector<ClassCounts>& classes,
                                   std::vector<int64_t>& targets) {
  std::ranges::fill(classes, ClassCounts());
  std::vector<SliceReport> reports;
  for (size_t at = 0; at < all.report.size();) {
    std::memcpy(static_cast<void*>(&reports.emplace_back()), &all.report[at], sizeof(SliceReport));
    at += ReportWords().size();
    for (ClassCounts& counts : classes) {
      for (int32_t& count : counts) count += all.report[at++];
    }
    for (int64_t& count : targets) count += all.report[at++];
  }
  return reports;
}

struct NumberedPosition {
  int64_t lane = 0;
  LanePosition position;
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

absl::StatusOr<InputPass> InputPass::ForFinishing(const Config& config, Cluster& cluster,
                                                  const std::vector<int64_t>& bucket_rows,
                                                  std::shared_ptr<BatchShelf> shelf,
                                                  RunState* run) {
  ReadOptions options = TrainingData(config.data);
  options.holdout.reads_held_out = true;
  options.bucket_rows = bucket_rows;
  options.shelf = std::move(shelf);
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
              config.data.holdout.is_set() ? &RunState::train_files : &RunState::eval_files);
}

absl::StatusOr<InputPass> InputPass::Open(const Config& config, Cluster& cluster,
                                          ReadOptions options, RunState* run,
                                          std::vector<DataFile> RunState::*files) {
  const World& world = cluster.world;
  options.batch = config.train.batch;
  options.rank = world.rank();
  options.ranks = world.size();
  options.seed = config.seed;
  options.repeats = RepeatsOf(config.tables, config.features);
  options.threads = ReaderThreads(cluster);
  InputPass pass(cluster, options, run);
  if (run != nullptr) {
    pass.guard_ = std::make_unique<FileGuard>(world, config.cluster.timeout_s, run->*files);
    SHOAL_RETURN_IF_ERROR(pass.guard_->Start(options));
  }
  SHOAL_RETURN_IF_ERROR(world.Agree(pass.OpenReader(config.data.spec, options)));
  SHOAL_ASSIGN_OR_RETURN(pass.round_, HostRound::Open(world));
  // A side of such a holdout may begin late in a file that can only be read from its start.
  if (options.holdout.rule.needs_survey()) {
    SHOAL_RETURN_IF_ERROR(pass.AwaitFirstBatch(config.cluster.timeout_s));
  }
  return pass;
}

absl::Status InputPass::AwaitFirstBatch(double timeout_s) const {
  return WorkInStep(cluster_->world, timeout_s, [&](const OnProgress& on_progress) {
    for (int64_t left = INT64_MAX; left > 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      const int64_t now = reader_->records_to_skip();
      if (now < std::exchange(left, now)) on_progress();
    }
    return absl::OkStatus();
  });
}

absl::Status InputPass::OpenReader(const DataSpec& spec, const ReadOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(reader_, OpenBatchReader(*cluster_->device, spec, options));
  global_classes_.resize(spec.labels.size());
  for (size_t feature = 0; feature < spec.features.size(); ++feature) {
    if (spec.features[feature].keeps_target) with_targets_.push_back(feature);
  }
  lanes_before_ = last_.lanes = reader_->positions();
  if (options.ranks == 1) return absl::OkStatus();
  // A rank that has no batch must still send as many counts as the others.
  SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<Batch> empty, reader_->Padding());
  counts_per_slice_ = empty->Counts().size();
  return absl::OkStatus();
}

InputPass::~InputPass() {
  const Wait wait(cluster_->world, "its readers to stop");
  guard_.reset();
  reader_.reset();
  round_.reset();
}

absl::StatusOr<std::shared_ptr<const Batch>> InputPass::Next(int request) {
  const TraceRange range(*cluster_->device, "wait for input");
  batch_before_ = next_batch_;
  lanes_before_ = last_.lanes;
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<Batch> batch, NextEvenIfEmpty(request));
    if (batch == nullptr || batch->global_real_samples > 0) return batch;
  }
}

void InputPass::ReadAhead(int request) {
  const World& world = cluster_->world;
  auto batch = [&] {
    const Wait wait(world, "its next batch of data");
    return reader_->Next();
  }();
  const bool ended = batch.ok() && *batch == nullptr;
  if (ended && world.size() > 1 && !has_one_lane_) batch = reader_->Padding();
  const Batch* own = batch.ok() ? batch->get() : nullptr;
  const SliceNotes& notes = reader_->notes();
  const int own_signal = StopSignal(*cluster_);
  const auto report = std::bit_cast<ReportWords>(SliceReport{
      .failed = !batch.ok(),  // A rank that went on alone would wait for ever.
      .ended = ended,
      .alarm = guard_ != nullptr && guard_->TakeAlarm(),
      .signal = own_signal != 0 ? own_signal : request,
      .samples = static_cast<int32_t>(own != nullptr ? own->real_samples : 0),
      .samples_of_lanes = static_cast<int32_t>(own != nullptr ? own->global_real_samples : 0),
      .bad_rows = static_cast<int32_t>(notes.bad_rows.size())});
  std::vector<int32_t> words(report.begin(), report.end());
  for (const ClassCounts& counts : notes.classes) {
    words.insert(words.end(), counts.begin(), counts.end());
  }
  words.resize(report.size() + ClassCounts().size() * global_classes_.size());
  for (const size_t feature : with_targets_) {
    words.push_back(static_cast<int32_t>(own != nullptr ? own->global_targets[feature] : 0));
  }
  round_->Start({.report = std::move(words),
                 .counts = own != nullptr && world.size() > 1
                               ? own->Counts()
                               : std::vector<int32_t>(counts_per_slice_)});
  ahead_ = OwnSlice{std::move(batch), std::move(reader_->notes()), reader_->progress(),
                    reader_->positions()};
}

absl::StatusOr<std::shared_ptr<Batch>> InputPass::NextEvenIfEmpty(int request) {
  const World& world = cluster_->world;
  if (!ahead_) ReadAhead(request);
  last_ = *std::exchange(ahead_, std::nullopt);
  auto batch = std::exchange(last_.batch, nullptr);
  RoundValues gathered = round_->Finish();
  std::vector<int64_t> targets(with_targets_.size());
  const std::vector<SliceReport> reports = ReportsIn(gathered, global_classes_, targets);
  SliceReport all = {.ended = 1};
  bool disagree = false;
  for (const SliceReport& report : reports) {
    all.failed |= report.failed;
    all.ended &= report.ended;
    all.alarm |= report.alarm;
    all.samples += report.samples;
    disagree |= has_one_lane_ && report.samples_of_lanes != reports[0].samples_of_lanes;
    // One rank's request must not hide another's signal.
    if (report.signal > 0 || (report.signal < 0 && stop_signal_ <= 0)) stop_signal_ = report.signal;
  }
  // A file that has changed is the likely cause of a failure, and spoils a pass that seems whole.
  if (guard_ != nullptr &&
      (all.failed || all.ended || all.alarm || disagree || guard_->has_found_change())) {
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
  global_bad_rows_ = 0;
  for (int rank = 0; rank < world.size(); ++rank) NoteBadRows(rank, reports[rank].bad_rows);
  if (!all.ended) {
    (*batch)->global_real_samples = all.samples;
    for (size_t i = 0; i < targets.size(); ++i) {
      (*batch)->global_targets[with_targets_[i]] = targets[i];
    }
    (*batch)->all_counts = std::move(gathered.counts);
    if (world.size() > 1) ReadAhead(request);
    return batch;
  }
  const absl::Status left = skipped_.CheckSomeAreLeft(records_);
  if (!left.ok()) return World::OnAllRanks(left);
  return nullptr;
}

void InputPass::UpdateRun() {
  guard_->Collect();
  // Each rank sends only the lanes that it reads, of which there may be thousands in all.
  std::string own;
  for (int64_t lane = 0; lane < std::ssize(lanes_before_); ++lane) {
    if (!lanes_before_[lane]) continue;
    const NumberedPosition numbered = {lane, *lanes_before_[lane]};
    own.append(reinterpret_cast<const char*>(&numbered), sizeof(numbered));
  }
  run_->position = {batch_before_, std::vector<LanePosition>(lanes_before_.size())};
  for (const std::string& theirs : GatherOnFirstRank(cluster_->world, std::move(own))) {
    for (size_t at = 0; at < theirs.size(); at += sizeof(NumberedPosition)) {
      NumberedPosition numbered;
      std::memcpy(&numbered, &theirs[at], sizeof(numbered));
      run_->position.lanes[numbered.lane] = numbered.position;
    }
  }
  cluster_->world.Broadcast(run_->position.lanes, 0);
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
