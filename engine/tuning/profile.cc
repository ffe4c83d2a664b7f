// Where a training step's time goes, beside what the device's rates allow.
#include <algorithm>
#include <array>
#include <span>

#include "engine/planning/problem.h"
#include "engine/train/loop/trainer.h"
#include "engine/train/step.h"
#include "engine/tuning/as_rank/stand_in.h"
#include "engine/tuning/benchmark.h"
#include "kernels/profile/profiler.h"
#include "kernels/profile/rates.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

// Each operation of each batch, with its median time over the rounds.
absl::StatusOr<std::vector<TimedWork>> TimeSteps(const Config& config, Cluster& cluster,
                                                 Model& model, Stream& stream,
                                                 const BenchSetup& setup) {
  const BenchRound& batches = setup.batches;
  const int rounds = setup.rounds;
  Profiler profiler(*cluster.device, stream);
  Step step(cluster, model);
  step.OpenStreams(profiler);
  // Either way a transfer has ended when its start returns.
  setup.stand_in != nullptr ? setup.stand_in->set_in_line(true) : model.links().set_timed(true);
  // With several ranks, the sizes of a batch's messages lie in its buffers until its graph has run.
  std::vector<BatchBuffers> all_buffers(cluster.world.size() > 1 ? batches.size() : 1);
  for (BatchBuffers& buffers : all_buffers) {
    SHOAL_RETURN_IF_ERROR(step.AllocateBuffers(buffers, std::ssize(config.data.spec.numeric)));
  }
  const StepValues values = ValuesAtStep(config.schedule, int64_t{rounds + 1} * kBenchBatches);
  absl::Status loaded;
  const auto train_on = [&](size_t index) {
    const Batch& batch = *batches[index];
    BatchBuffers& buffers = all_buffers[index % all_buffers.size()];
    if (setup.stand_in != nullptr) setup.stand_in->Expect(batch);
    loaded.Update(step.StartLoad(buffers, batch, StepKind::kTrain, values));
    if (!loaded.ok()) return;
    step.FinishLoad(buffers);
    step.Run(buffers);
  };
  const auto wait = [&] { return GpuWait(cluster.world, *cluster.device, "the GPU to profile"); };

  for (size_t index = 0; index < batches.size();
       ++index) {  // Grows the buffers to fit every batch.
    const GpuWait deadline = wait();
    train_on(index);
    SHOAL_RETURN_IF_ERROR(loaded);
    SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  }
  for (size_t index = 0; index < batches.size(); ++index) {
    const GpuWait deadline = wait();
    SHOAL_RETURN_IF_ERROR(profiler.Capture([&train_on, index] { train_on(index); }));
  }
  std::vector<TimedWork> works;
  std::vector<std::vector<double>> times;
  for (int round = 0; round < rounds; ++round) {
    const GpuWait deadline = wait();
    SHOAL_ASSIGN_OR_RETURN(works, profiler.Run());
    SHOAL_RETURN_IF_ERROR(loaded);
    if (all_buffers.back().host_outcome->skip != 0) {
      return absl::AbortedError(
          "the loss is not finite, and a skipped step cannot be timed; lower the learning rates");
    }
    times.resize(works.size());
    for (size_t i = 0; i < works.size(); ++i) times[i].push_back(works[i].ms);
  }
  for (size_t i = 0; i < works.size(); ++i) {
    std::ranges::sort(times[i]);
    works[i].ms = times[i][(rounds - 1) / 2];
  }
  return works;
}

// What a kernel, a phase or all of a step costs in one step.
struct ProfileLine {
  // The part with that name, which is added if there is none.
  ProfileLine& Part(const std::string& part) {
    const auto found = std::ranges::find(parts, part, &ProfileLine::name);
    return found != parts.end() ? *found : parts.emplace_back(ProfileLine{.name = part});
  }

  std::string name;
  int calls = 0;
  double bytes = 0;
  double flops = 0;
  double ms = 0;        // The time with nothing running beside it.
  double bound_ms = 0;  // The roofline: each call is bound by its bytes or by its arithmetic.
  std::vector<ProfileLine> parts;  // A step's phases, or a phase's kernels.
};

struct DeviceRates {
  double bytes_per_s = 0;
  std::array<double, kArithmetics> flops_per_s = {};  // Zero for those that the step does not use.
};

absl::Status MeasureRates(Device& device, Stream& stream, const std::vector<TimedWork>& works,
                          DeviceRates& rates) {
  SHOAL_ASSIGN_OR_RETURN(rates.bytes_per_s, MeasureBytesPerSecond(device, stream));
  for (const TimedWork& timed : works) {
    double& rate = rates.flops_per_s[timed.work.arithmetic];
    if (timed.work.flops == 0 || rate > 0) continue;
    SHOAL_ASSIGN_OR_RETURN(rate, MeasureFlopsPerSecond(device, stream, timed.work.arithmetic));
  }
  return absl::OkStatus();
}

ProfileLine AddUp(const std::vector<TimedWork>& works, size_t steps, const DeviceRates& rates) {
  ProfileLine step = {.name = "step"};
  const double share = 1 / static_cast<double>(steps);
  for (size_t i = 0; i < works.size(); ++i) {
    const auto& [phase_name, work, ms] = works[i];
    const double arithmetic = work.flops > 0 ? work.flops / rates.flops_per_s[work.arithmetic] : 0;
    ProfileLine& phase = step.Part(phase_name);
    for (ProfileLine* line : {&phase.Part(work.name), &phase, &step}) {
      if (i < works.size() / steps) ++line->calls;  // All steps launch the same.
      line->bytes += share * work.bytes;
      line->flops += share * work.flops;
      line->ms += share * ms;
      line->bound_ms += share * 1000 * std::max(arithmetic, work.bytes / rates.bytes_per_s);
    }
  }
  return step;
}

Json LineJson(const ProfileLine& line) {
  return {{"name", line.name},   {"calls", line.calls}, {"bytes", line.bytes},
          {"flops", line.flops}, {"ms", line.ms},       {"bound_ms", line.bound_ms}};
}

Json ProfileJson(const ProfileLine& step, const DeviceRates& rates) {
  constexpr const char* kNames[kArithmetics] = {"fp32", "bf16", "fp8"};
  Json json = LineJson(step);
  json["bytes_per_s"] = rates.bytes_per_s;
  json["flops_per_s"] = Json::object();
  for (int i = 0; i < kArithmetics; ++i) {
    if (rates.flops_per_s[i] > 0) json["flops_per_s"][kNames[i]] = rates.flops_per_s[i];
  }
  for (const ProfileLine& phase : step.parts) {
    Json& added = json["phases"].emplace_back(LineJson(phase));
    for (const ProfileLine& kernel : phase.parts) added["kernels"].push_back(LineJson(kernel));
  }
  return json;
}

}  // namespace

absl::Status CheckCanProfile(const Cluster& cluster, const Model& model) {
  if (cluster.world.size() > 1 && cluster.world.uses_mpi() &&
      cluster.device->kind() == DeviceKind::kCuda) {
    return World::OnAllRanks(
        BadInput("--profile times the kernels of one GPU; start it without a launcher and with "
                 "--as-rank, or leave it out for the times of the exchanges"));
  }
  if (model.uses_host()) {
    return World::OnAllRanks(
        BadInput("--profile repeats its batches, which would flatter tables in host memory; ",
                 "place them all on the device"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ProfileStep(const Config& config, Cluster& cluster, Model& model,
                                 const BenchSetup& setup) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(const std::vector<TimedWork> works,
                         TimeSteps(config, cluster, model, *stream, setup));
  const GpuWait wait(cluster.world, *cluster.device, "the GPU to measure its rates");
  DeviceRates rates;
  SHOAL_RETURN_IF_ERROR(WithContext(MeasureRates(*cluster.device, *stream, works, rates),
                                    "measuring the device's rates"));
  Json json = ProfileJson(AddUp(works, setup.batches.size(), rates), rates);
  for (const auto& [phase, work, ms] :
       std::span(works).first(works.size() / setup.batches.size())) {
    json["operations"].push_back({{"phase", phase},
                                  {"name", work.name},
                                  {"bytes", work.bytes},
                                  {"flops", work.flops},
                                  {"ms", ms}});
  }
  return json;
}

}  // namespace shoal
