// Writes what each rank reads of a config's data, as the first numeric value of each sample:
//   dump_batches CONFIG FOLDER
// FOLDER/RANK.json has the slices of two training epochs and of the evaluation. Under `tasks` they
// also have the labels, with null for a missing one, and any groups. With a keyed table they have
// each feature's bags, with ids as unsigned numbers. So they do with a max_length, and then also
// the ids that it cut off a next_item task's sequence, and the global batch's targets.
#include <algorithm>
#include <cmath>
#include <fstream>

#include "engine/train/data_files.h"
#include "engine/train/input.h"
#include "launch/cli/outcome.h"

namespace shoal {
namespace {

Json BagsJson(const Batch& batch) {
  Json features = Json::array();
  const int32_t* lengths = batch.lengths.data();
  const int64_t* ids = batch.ids.data();
  const float* weights = batch.id_weights.data();
  for (const int64_t count : batch.ids_per_feature) {
    features.push_back({{"lengths", std::vector(lengths, lengths + batch.real_samples)},
                        {"ids", std::vector<uint64_t>(ids, ids + count)}});
    if (const size_t i = features.size() - 1; !batch.cut_ids[i].lengths.empty()) {
      features.back()["cut_lengths"] = batch.cut_ids[i].lengths;
      features.back()["cut_ids"] = batch.cut_ids[i].ids;
      features.back()["targets"] = batch.global_targets[i];
    }
    lengths += batch.samples;
    ids += count;
    if (weights == nullptr) continue;
    features.back()["weights"] = std::vector(weights, weights + count);
    weights += count;
  }
  return features;
}

absl::StatusOr<Json> ReadSlices(absl::StatusOr<InputPass> input, const Config& config) {
  SHOAL_RETURN_IF_ERROR(input.status());
  const int64_t columns = std::ssize(config.data.spec.numeric);
  Json slices = Json::array();
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, input->Next());
    if (batch == nullptr) return slices;
    Json values = Json::array();
    for (int64_t i = 0; columns > 0 && i < batch->real_samples; ++i) {
      const float value = batch->numeric.data()[i * columns];
      values.push_back(std::isnan(value) ? 0 : static_cast<int64_t>(value));
    }
    slices.push_back({{"values", std::move(values)}, {"global", batch->global_real_samples}});
    const auto shows_bags = [](const IdColumn& ids) { return ids.is_keyed() || ids.max_length; };
    if (std::ranges::any_of(config.data.spec.features, shows_bags)) {
      slices.back()["bags"] = BagsJson(*batch);
    }
    if (!config.has_named_tasks) continue;
    const float* labels = batch->labels.data();
    slices.back()["labels"] =
        std::vector(labels, labels + batch->real_samples * config.tasks.size());
    if (const uint64_t* groups = batch->groups.data()) {
      slices.back()["groups"] = std::vector(groups, groups + batch->real_samples);
    }
  }
}

absl::StatusOr<Report> DumpBatches(const World& world, const char* path, const char* folder) {
  Reporter silent;
  SHOAL_ASSIGN_OR_RETURN(Config config, LoadConfig(path, {}));
  SHOAL_RETURN_IF_ERROR(PinDataFiles(config, world, silent));
  SHOAL_ASSIGN_OR_RETURN(Cluster cluster, OpenCluster(world, DeviceChoice::kCpu, silent));
  Json passes = Json::array();
  for (const int64_t epoch : {0, 1}) {
    SHOAL_ASSIGN_OR_RETURN(passes.emplace_back(),
                           ReadSlices(InputPass::ForTraining(config, cluster, {}, epoch), config));
  }
  if (config.data.has_eval()) {
    SHOAL_ASSIGN_OR_RETURN(passes.emplace_back(),
                           ReadSlices(InputPass::ForEvaluation(config, cluster, {}), config));
  }
  std::ofstream(Cat(folder, "/", world.rank(), ".json")) << passes;
  const auto& plan = config.data.train_lanes;  // Synthetic data has none.
  return Report{.json = {{"lanes", plan == nullptr ? 1 : plan->lanes}}};
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 3);
  return shoal::RunOnAllRanks(/*json=*/true, [&](shoal::Engine& engine) {
    return shoal::DumpBatches(engine.world(), argv[1], argv[2]);
  });
}
