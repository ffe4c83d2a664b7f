// Every rank first trains the whole model alone, and then compares its own part of each sharded
// model with that. So the reference takes no transfer.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "engine/check/checks.h"
#include "engine/config/names.h"
#include "engine/train/input.h"
#include "engine/train/pipeline.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

// It has no ReLU, at whose kink mere rounding could switch a whole gradient on or off.
constexpr char kCheckModel[] = R"(
data:
  format: synthetic
  numeric: [x, y]
  synthetic: {ids: uniform, bags: {short: 3, long: 20}}
table_defaults: {dim: 16, init_range: 0.3}
tables:
  single: {rows: 97}
  short: {rows: 1009, dim: 8}
  long: {rows: 4099, pooling: mean}
model: {interaction: cross, cross: {layers: 2, rank: 8}, precision: fp32}
optimizer:
  sparse: {name: adagrad, lr: 0.1, eps: 1e-3}
  dense: {name: adagrad, lr: 0.02, eps: 1e-3}
train: {batch: 64}
cluster: {timeout_s: 120}
tuning: {mode: "off"}
)";
constexpr int kComparedSteps = 3;
// Rounding may move a tensor by this share of the norm of its change.
constexpr double kMostDeviation = 1e-3;

// A rank's part of a tensor, copied to the host without its padding.
struct CopiedPart {
  NamedTensor place;
  std::vector<float> values;
};
using CopiedParts = std::map<std::string, CopiedPart>;

absl::StatusOr<CopiedParts> ReadParts(Cluster& cluster, const Model& model) {
  const GpuWait wait(cluster.world, *cluster.device, "the GPU to hand over the model");
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
  const std::vector<NamedTensor> tensors = model.Tensors();
  SHOAL_RETURN_IF_ERROR(cluster.device->Synchronize());
  CopiedParts parts;
  for (const NamedTensor& tensor : tensors) {
    const Matrix& matrix = tensor.values;
    SHOAL_CHECK(matrix.type == DType::kFp32);
    if (matrix.rows == 0) continue;
    std::vector<float> padded((matrix.rows - 1) * matrix.stride + matrix.cols);
    stream->Copy(padded.data(), matrix.At<float>(0), std::ssize(padded));
    SHOAL_RETURN_IF_ERROR(stream->Synchronize());
    CopiedPart& part = parts[tensor.name] = {.place = tensor};
    for (int64_t row = 0; row < matrix.rows; ++row) {
      std::copy_n(&padded[row * matrix.stride], matrix.cols, std::back_inserter(part.values));
    }
  }
  return parts;
}

struct TrainedParts {
  CopiedParts before;
  CopiedParts after;
};

absl::StatusOr<TrainedParts> TrainBriefly(const Config& config, Cluster& cluster, Plan plan) {
  const GpuWait wait(cluster.world, *cluster.device, "the GPU to train the check's model");
  SHOAL_ASSIGN_OR_RETURN(const auto model, Model::Create(config, cluster, std::move(plan)));
  SHOAL_ASSIGN_OR_RETURN(const auto pipeline, Pipeline::Create(config, cluster, *model));
  TrainedParts parts;
  SHOAL_ASSIGN_OR_RETURN(parts.before, cluster.world.Agree(ReadParts(cluster, *model)));
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForTraining(config, cluster, model->tables().bucket_rows(), 0));
  for (int step = 1; step <= kComparedSteps; ++step) {
    SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> batch, input.Next());
    SHOAL_RETURN_IF_ERROR(
        pipeline->Submit({.batch = std::move(batch), .values = {.step = step, .lr_factor = 1}}));
  }
  SHOAL_RETURN_IF_ERROR(pipeline->Drain());
  SHOAL_ASSIGN_OR_RETURN(parts.after, cluster.world.Agree(ReadParts(cluster, *model)));
  return parts;
}

// Spreads the tables over the ranks and nodes from the last to the first.
Plan PlanAllAs(const Config& config, const Topology& topology, Sharding sharding, bool node_sums) {
  const int tables = static_cast<int>(config.tables.size());
  Plan plan;
  for (int table = 0; table < tables; ++table) {
    const int owner = topology.ranks() - 1 - table * topology.ranks() / tables;
    std::vector<int> ranks(topology.ranks());
    std::iota(ranks.begin(), ranks.end(), 0);
    if (sharding == Sharding::kNodeRow) ranks = topology.members(topology.node_of(owner));
    if (sharding == Sharding::kTable || sharding == Sharding::kColumn) {
      std::rotate(ranks.begin(), ranks.begin() + owner, ranks.end());
    }
    plan.tables.push_back(CutTable(config.tables[table], table, sharding, ranks));
    plan.tables.back().node_sums |= node_sums;
  }
  return plan;
}

absl::StatusOr<TrainedParts> TrainAlone(const Config& config, Cluster& cluster) {
  const std::unique_ptr<World> world = World::Imagine(cluster.world, Topology::Even(1, 1), 0);
  Cluster alone = {
      .world = *world, .threads = cluster.threads, .device = std::move(cluster.device)};
  const absl::Cleanup give_back = [&] { cluster.device = std::move(alone.device); };
  SHOAL_ASSIGN_OR_RETURN(alone.collectives, OpenCollectives(*world, *alone.device));
  return TrainBriefly(config, alone, PlanAllAs(config, world->topology(), Sharding::kTable, false));
}

double SquaredDistance(const CopiedPart& part, const CopiedPart& whole) {
  const NamedTensor& place = part.place;
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(part.values); ++i) {
    const int64_t row = place.first_row + i / place.values.cols;
    const int64_t col = place.first_col + i % place.values.cols;
    sum += std::pow(part.values[i] - whole.values[row * place.cols + col], 2);
  }
  return sum;
}

struct TensorDeviation {
  std::string name;
  double share = 0;  // The deviation as a share of the norm of the tensor's change.
};

// The ranks get the same result, even if their references differ.
TensorDeviation LargestDeviation(const World& world, const CopiedParts& parts,
                                 const TrainedParts& reference) {
  struct Distance {
    double of_shard = 0;  // Both are squared shares.
    double of_replica = 0;
  };
  std::vector<Distance> own;
  for (const auto& [name, whole] : reference.after) {
    Distance& distance = own.emplace_back();
    const auto part = parts.find(name);
    if (part == parts.end()) continue;
    const double squared = SquaredDistance(part->second, whole);
    const double share =
        squared == 0 ? 0 : squared / SquaredDistance(reference.before.at(name), whole);
    (part->second.place.replicated ? distance.of_replica : distance.of_shard) =
        std::isnan(share) ? INFINITY : share;
  }
  const std::vector<Distance> all = world.AllGather<Distance>(own);
  TensorDeviation largest;
  size_t index = 0;
  for (const auto& [name, whole] : reference.after) {
    Distance total;
    for (size_t i = index++; i < all.size(); i += own.size()) {
      total = {total.of_shard + all[i].of_shard, std::max(total.of_replica, all[i].of_replica)};
    }
    const double share = std::sqrt(total.of_shard + total.of_replica);
    if (share > largest.share) largest = {name, share};
  }
  return largest;
}

}  // namespace

absl::StatusOr<Config> CheckModelConfig(const std::vector<std::string>& overrides) {
  for (const std::string& text : overrides) {
    if (text.starts_with("device=") || text.starts_with("cluster.timeout_s=")) continue;
    return BadInput("--set ", text, ": check takes only device and cluster.timeout_s");
  }
  return ParseConfig(kCheckModel, "the check's model", overrides);
}

absl::StatusOr<Json> CompareTraining(Config config, Cluster& cluster, Findings& findings) {
  const World& world = cluster.world;
  config.train.batch += 4 * world.size() + 1;  // Every rank has samples, and not equally many.
  config.data.spec.synthetic.records = kComparedSteps * config.train.batch;
  SHOAL_ASSIGN_OR_RETURN(const TrainedParts reference, world.Agree(TrainAlone(config, cluster)));

  Json deviations;
  const auto compare = [&](const std::string& name, Sharding sharding, bool node_sums) {
    SHOAL_ASSIGN_OR_RETURN(
        const TrainedParts parts,
        TrainBriefly(config, cluster, PlanAllAs(config, world.topology(), sharding, node_sums)));
    const TensorDeviation largest = LargestDeviation(world, parts.after, reference);
    deviations[name] = largest.share;
    findings.JudgeAll(
        "training_" + name,
        largest.share <= kMostDeviation
            ? ""
            : absl::StrFormat("training with sharding %s gave another model than on one rank: %s "
                              "is off by %.2g of its change, and rounding explains at most %g",
                              name, largest.name, largest.share, kMostDeviation));
    return absl::OkStatus();
  };
  for (const Sharding sharding : {Sharding::kTable, Sharding::kRow, Sharding::kColumn,
                                  Sharding::kReplicated, Sharding::kNodeRow}) {
    SHOAL_RETURN_IF_ERROR(compare(std::string(NameOf(sharding, kShardingNames)), sharding, false));
  }
  SHOAL_RETURN_IF_ERROR(compare("row_with_node_sums", Sharding::kRow, /*node_sums=*/true));
  return deviations;
}

}  // namespace shoal
