#include "engine/tuning/benchmark.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/planning/problem.h"
#include "engine/telemetry/host_traffic.h"
#include "engine/train/loop/trainer.h"
#include "engine/train/model.h"
#include "engine/tuning/as_rank/stand_in.h"
#include "engine/tuning/fill_keys.h"
#include "sharding/collectives/gather.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

// A cache is warm once it has fetched this many rows for each slot, or hardly fetches any more.
constexpr uint64_t kWarmFetchesPerSlot = 4;
constexpr uint64_t kIdsPerRareFetch = 1000;
constexpr int kMostWarmUpRounds = 128;
constexpr std::chrono::seconds kLongestWarmUp(60);
// A round of fresh batches starts and ends with an empty pipeline. It is timed between the ends of
// these two steps, as only those in between run beside the fetches of two more batches.
constexpr int kLastStepBefore = 3;
constexpr int kLastStepTimed = kBenchBatches - 2;

bool BringsNewKeys(const Config& config) {
  const DataSpec& spec = config.data.spec;
  if (spec.format == DataFormat::kSynthetic) return spec.synthetic.new_ids > 0;
  return std::ranges::any_of(config.tables, &TableSpec::keyed);
}

double MeanOverRanks(const World& world, double mine) {
  const std::vector<double> all = world.AllGatherOne(mine);
  return std::reduce(all.begin(), all.end()) / world.size();
}

double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

// A step in which exchanges run alone. Means over the ranks.
struct SerialStep {
  double compute_ms = 0;
  double exchange_ms = 0;
  double waiting_ms = 0;  // The wait for the slowest rank before each exchange.

  double total_ms() const { return compute_ms + exchange_ms + waiting_ms; }
};

class Bench {
 public:
  Bench(const Config& config, Cluster& cluster, Model& model, Pipeline& pipeline, BenchSetup setup)
      : config_(config),
        cluster_(cluster),
        model_(model),
        pipeline_(pipeline),
        setup_(std::move(setup)) {}

  absl::StatusOr<Json> Run() {
    const int rounds = setup_.rounds;
    if (setup_.profile) SHOAL_RETURN_IF_ERROR(CheckCanProfile(cluster_, model_));
    SHOAL_RETURN_IF_ERROR(FillKeyedTables(config_, cluster_, model_));
    const bool needs_fresh_ids =
        model_.uses_host() || (setup_.stand_in == nullptr && BringsNewKeys(config_));
    SHOAL_RETURN_IF_ERROR(needs_fresh_ids ? TimeFreshBatches(rounds) : TimeRotatingBatches(rounds));
    SHOAL_ASSIGN_OR_RETURN(const Json keyed_tables, CountKeys());
    for (double& time : step_ms_) time = std::ranges::max(world_.AllGatherOne(time));
    const double step_ms = MedianOf(step_ms_);
    // The memory is that of the fullest rank, and the bytes sent in a step a mean over the ranks.
    const int64_t peak_bytes = std::ranges::max(world_.AllGatherOne(cluster_.device->peak_bytes()));
    const int64_t host_bytes = std::ranges::max(world_.AllGatherOne(cluster_.device->host_bytes()));
    const Traffic traffic = model_.links().traffic();
    const auto per_step = [this, steps = steps_](int64_t bytes) {
      const int64_t mine = bytes / steps;
      return static_cast<int64_t>(MeanOverRanks(world_, static_cast<double>(mine)));
    };
    SerialStep serial = {.compute_ms = step_ms};
    if (has_real_peers()) {
      SHOAL_ASSIGN_OR_RETURN(serial, SplitStep(rounds));
    }
    SHOAL_ASSIGN_OR_RETURN(const double host_ms, TimeHost());
    Json json = {{"step_ms", step_ms},
                 {"fastest_step_ms", std::ranges::min(step_ms_)},
                 {"slowest_step_ms", std::ranges::max(step_ms_)},
                 {"samples_per_s", static_cast<double>(config_.train.batch) * 1000 / step_ms},
                 {"compute_ms", serial.compute_ms},
                 {"exchange_ms", serial.exchange_ms},
                 {"waiting_ms", serial.waiting_ms},
                 {"serial_step_ms", serial.total_ms()},
                 {"host_ms", MeanOverRanks(world_, host_ms)},
                 {"exchanged_bytes", per_step(traffic.sent.total())},
                 {"bytes_inside_node", per_step(traffic.sent.inside_node)},
                 {"bytes_between_nodes", per_step(traffic.sent.between_nodes)},
                 {"vector_bytes_between_nodes", per_step(traffic.vectors.between_nodes)},
                 {"last_loss", last_loss_},
                 {"peak_device_bytes", peak_bytes},
                 {"host_table_bytes", host_bytes},
                 {"warm_up_steps", warm_up_steps_},
                 {"host_tables", host_traffic_}};
    if (!keyed_tables.empty()) json["keyed_tables"] = keyed_tables;
    if (setup_.profile) {
      SHOAL_ASSIGN_OR_RETURN(json["profile"], ProfileStep(config_, cluster_, model_, setup_));
    }
    if (setup_.profile && has_real_peers()) {
      for (const std::string& text : GatherOnFirstRank(world_, json["profile"].dump())) {
        if (!text.empty()) json["rank_profiles"].push_back(Json::parse(text));
      }
    }
    return json;
  }

 private:
  bool has_real_peers() const { return world_.size() > 1 && setup_.stand_in == nullptr; }

  absl::Status Submit(std::shared_ptr<const Batch> batch) {
    const auto check = [this](const StepResult& step) {
      last_loss_ = step.loss;
      waited_.push_back(pipeline_.cache_wait_seconds());
      if (!step.skipped) return absl::OkStatus();
      return World::OnAllRanks(absl::AbortedError(
          "the loss is not finite, and a skipped step cannot be timed; lower the learning rates"));
    };
    world_.SetStep(++steps_);
    if (setup_.stand_in != nullptr) {
      SHOAL_RETURN_IF_ERROR(setup_.stand_in->status());
      setup_.stand_in->Expect(*batch);
    }
    return pipeline_.Submit({.batch = std::move(batch),
                             .values = ValuesAtStep(config_.schedule, steps_),
                             .on_finish = check});
  }

  // The means over all steps so far, with the warm-up.
  absl::StatusOr<Json> CountKeys() {
    SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model_.ReadKeyCounts());
    const auto per_step = [this](int64_t count) {
      return static_cast<double>(count) / static_cast<double>(steps_);
    };
    Json tables = Json::object();
    for (size_t i = 0; i < counts.size(); ++i) {
      if (!config_.tables[i].keyed) continue;
      tables[config_.tables[i].name] = {{"keys", counts[i].keys},
                                        {"admitted_per_step", per_step(counts[i].admitted)},
                                        {"evicted_per_step", per_step(counts[i].evicted)},
                                        {"refused_per_step", per_step(counts[i].refused)}};
    }
    return tables;
  }

  absl::Status SubmitRound() {
    for (const auto& batch : round_) SHOAL_RETURN_IF_ERROR(Submit(batch));
    return absl::OkStatus();
  }

  // The end of the step before the last one submitted.
  std::unique_ptr<Event> Mark() {
    std::unique_ptr<Event> event = cluster_.device->NewEvent();
    pipeline_.main_stream().Record(*event);
    return event;
  }

  absl::Status TimeRotatingBatches(int rounds) {
    if (round_.empty()) {
      SHOAL_ASSIGN_OR_RETURN(round_, BenchBatches(config_, cluster_, model_).NextRound());
    }
    std::vector<std::unique_ptr<Event>> ends;
    for (int round = 0; round <= rounds; ++round) {
      SHOAL_RETURN_IF_ERROR(SubmitRound());
      ends.push_back(Mark());
    }
    SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
    for (int round = 1; round <= rounds; ++round) {
      step_ms_.push_back(ends[round]->MillisecondsSince(*ends[round - 1]) / kBenchBatches);
    }
    return absl::OkStatus();
  }

  absl::Status WarmCaches() {
    const auto deadline = std::chrono::steady_clock::now() + kLongestWarmUp;
    const auto slots = static_cast<uint64_t>(model_.tables().cache_slots());
    CacheCounts before;
    for (int round = 0; round < kMostWarmUpRounds; ++round) {
      for (int step = 0; step < kBenchBatches; ++step) {
        SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, fresh_->Next());
        SHOAL_RETURN_IF_ERROR(Submit(std::move(batch)));
      }
      SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
      SHOAL_ASSIGN_OR_RETURN(const CacheCounts now, model_.ReadCacheCounts());
      const bool done =
          now.fetched_rows >= kWarmFetchesPerSlot * slots ||
          (now.fetched_rows - before.fetched_rows) * kIdsPerRareFetch <= now.ids - before.ids ||
          std::chrono::steady_clock::now() > deadline;
      if (std::ranges::min(world_.AllGatherOne(int{done})) != 0) break;
      before = now;
    }
    warm_up_steps_ = steps_;
    return absl::OkStatus();
  }

  absl::Status DrawRound() {
    if (!fresh_) return absl::OkStatus();
    round_.clear();
    SHOAL_ASSIGN_OR_RETURN(round_, fresh_->NextRound());
    return absl::OkStatus();
  }

  absl::Status TimeFreshBatches(int rounds) {
    constexpr int kTimedSteps = kLastStepTimed - kLastStepBefore;
    fresh_.emplace(config_, cluster_, model_);
    SHOAL_RETURN_IF_ERROR(WarmCaches());
    SHOAL_ASSIGN_OR_RETURN(const HostCounters before, ReadHostCounters(model_, pipeline_));
    double waited = 0;
    for (int round = 0; round < rounds; ++round) {
      waited_.clear();
      SHOAL_RETURN_IF_ERROR(DrawRound());
      std::vector<std::unique_ptr<Event>> ends;  // By the number of steps ended.
      for (const auto& batch : round_) {
        SHOAL_RETURN_IF_ERROR(Submit(batch));
        ends.push_back(Mark());
      }
      SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
      step_ms_.push_back(ends[kLastStepTimed]->MillisecondsSince(*ends[kLastStepBefore]) /
                         kTimedSteps);
      waited += waited_[kLastStepTimed - 1] - waited_[kLastStepBefore - 1];
    }
    SHOAL_ASSIGN_OR_RETURN(HostCounters after, ReadHostCounters(model_, pipeline_));
    after.wait_seconds = before.wait_seconds + waited * kBenchBatches / kTimedSteps;
    host_traffic_ = HostTrafficOf(world_, model_, before, after, int64_t{rounds} * kBenchBatches);
    return absl::OkStatus();
  }

  // Returns the split of the round of median length.
  absl::StatusOr<SerialStep> SplitStep(int rounds) {
    Links& links = model_.links();
    const auto per_step = [&](double seconds) {
      return MeanOverRanks(world_, seconds) * 1000 / kBenchBatches;
    };
    std::vector<SerialStep> steps;
    links.set_timed(true);
    for (int round = 0; round < rounds; ++round) {
      SHOAL_RETURN_IF_ERROR(DrawRound());
      const Traffic before = links.traffic();
      const auto start = std::chrono::steady_clock::now();
      SHOAL_RETURN_IF_ERROR(SubmitRound());
      SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      const double exchange = links.traffic().exchange_seconds - before.exchange_seconds;
      const double waiting = links.traffic().waiting_seconds - before.waiting_seconds;
      steps.push_back(
          {per_step(elapsed.count() - exchange - waiting), per_step(exchange), per_step(waiting)});
    }
    links.set_timed(false);
    std::ranges::sort(steps, {}, &SerialStep::total_ms);
    return steps[(rounds - 1) / 2];
  }

  // The median time that this thread takes to submit a step. The device is idle whenever that
  // begins, so none of it is a wait for earlier steps. The CPU device computes the step meanwhile.
  absl::StatusOr<double> TimeHost() {
    const int rounds = cluster_.device->kind() == DeviceKind::kCuda ? setup_.rounds : 1;
    SHOAL_RETURN_IF_ERROR(Submit(round_.back()));  // Each call starts the step before its own.
    std::vector<double> times;
    for (int step = 0; step < rounds * kBenchBatches; ++step) {
      const GpuWait wait(world_, *cluster_.device, "the GPU to finish a step");
      SHOAL_RETURN_IF_ERROR(cluster_.device->Synchronize());
      world_.Barrier();
      const auto start = std::chrono::steady_clock::now();
      SHOAL_RETURN_IF_ERROR(Submit(round_[step % kBenchBatches]));
      const std::chrono::duration<double, std::milli> elapsed =
          std::chrono::steady_clock::now() - start;
      times.push_back(elapsed.count());
    }
    SHOAL_RETURN_IF_ERROR(pipeline_.Drain());
    return MedianOf(times);
  }

  const Config& config_;
  Cluster& cluster_;
  Model& model_;
  Pipeline& pipeline_;
  BenchSetup setup_;
  const World& world_ = cluster_.world;
  std::optional<BenchBatches> fresh_;  // Set only if every step needs new ids.
  BenchRound& round_ = setup_.batches;
  int64_t steps_ = 0;
  std::vector<double> step_ms_;  // By round, on this rank.
  std::vector<double> waited_;  // By step: the seconds that it and those before waited for a cache.
  double last_loss_ = 0;
  int64_t warm_up_steps_ = kBenchBatches;
  Json host_traffic_;
};

}  // namespace

absl::StatusOr<Json> Benchmark(const Config& config, Cluster& cluster, Model& model,
                               Pipeline& pipeline, BenchSetup setup) {
  return Bench(config, cluster, model, pipeline, std::move(setup)).Run();
}

}  // namespace shoal
