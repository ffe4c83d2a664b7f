// Times an evaluation without a model, and measures its memory, alone or under mpirun.
// Usage: metrics_bench ROWS GROUPS [TASKS [SLICES]]. Each group's rows are spread over the pass.
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "engine/metrics/evaluator.h"
#include "kernels/runtime/random.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {
namespace {

constexpr int64_t kSlice = 4096;

absl::Status TimeMetrics(int64_t rows, int64_t groups, int tasks, int64_t slices) {
  const auto world = World::Join(std::make_unique<Watchdog>(
      [](const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); }));
  Config config;
  config.tasks.resize(tasks);
  config.train.batch = kSlice * world->size();
  if (groups > 0) config.data.spec.group = "group";
  if (slices > 0) config.data.spec.kept = {"slice"};
  const std::unique_ptr<Device> device = OpenCpuDevice(1);
  Batch batch;
  SHOAL_RETURN_IF_ERROR(batch.labels.Allocate(*device, kSlice * tasks));
  SHOAL_RETURN_IF_ERROR(batch.sample_weights.Allocate(*device, kSlice));
  SHOAL_RETURN_IF_ERROR(batch.groups.Allocate(*device, kSlice));
  std::vector<float> outputs(kSlice * tasks);
  SliceNotes notes = {.kept = std::vector<std::string>(kSlice)};

  const auto start = std::chrono::steady_clock::now();
  Evaluator evaluator(config, *world);
  for (int64_t done = 0; done < rows; done += config.train.batch) {
    const int64_t first = done + kSlice * world->rank();
    batch.real_samples = std::clamp<int64_t>(rows - first, 0, kSlice);
    for (int64_t i = 0; i < batch.real_samples; ++i) {
      const int64_t row = first + i;
      batch.sample_weights.data()[i] = 1;
      if (groups > 0) batch.groups.data()[i] = Mix(row % groups);
      if (slices > 0) notes.kept[i] = std::to_string(Mix(row) % slices);
      for (int task = 0; task < tasks; ++task) {
        const float chance = UnitFloat(RandomBits(1, row, task));
        outputs[i * tasks + task] = 4 * chance - 2;
        batch.labels.data()[i * tasks + task] =
            UnitFloat(RandomBits(2, row, task)) < chance ? 1 : 0;
      }
    }
    evaluator.Add(batch, outputs, notes);
    SHOAL_RETURN_IF_ERROR(evaluator.KeepUp());
  }
  SHOAL_ASSIGN_OR_RETURN(const Metrics metrics, evaluator.Finish({}));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  int64_t peak_bytes = 0;
  for (const int64_t kib : world->AllGatherOne(usage.ru_maxrss)) peak_bytes += 1024 * kib;
  if (world->rank() != 0) return absl::OkStatus();
  const TaskMetrics& task = metrics.tasks.front();
  const Json result = {{"seconds", time.count()},   {"peak_bytes_of_all_ranks", peak_bytes},
                       {"auc", OrNull(task.auc)},   {"auprc", OrNull(task.auprc)},
                       {"gauc", OrNull(task.gauc)}, {"ndcg", OrNull(task.ndcg)}};
  std::fputs(JsonLine(result).c_str(), stdout);
  return absl::OkStatus();
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  const auto number = [&](int index, int64_t otherwise) {
    return index < argc ? std::stoll(argv[index]) : otherwise;
  };
  const absl::Status status =
      argc < 3 ? shoal::BadInput("usage: metrics_bench ROWS GROUPS [TASKS [SLICES]]")
               : shoal::TimeMetrics(number(1, 0), number(2, 0), static_cast<int>(number(3, 1)),
                                    number(4, 0));
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
