// Trains as `shoal train` does, and writes every rank's tensors before and after, as they are
// stored:
//   dump_run CONFIG FOLDER [SEED]
// The files are FOLDER/{before,after}.RANK.FIRST_ROW.FIRST_COL.ROWS.COLS.TYPE.NAME. With SEED, the
// tables keep their shardings but go to random ranks, which no pin can ask for, and row shards have
// in-node sums at random. If there is a
// FOLDER/graph.json, that graph replaces the config's, and FOLDER/run gets a checkpoint.
//   dump_run CONFIG --negatives STEPS
// prints the ids that each next_item task draws in each of the first steps.
#include <fstream>
#include <numeric>
#include <random>
#include <string_view>

#include "engine/graph/graph_json.h"
#include "engine/train/model.h"
#include "launch/cli/outcome.h"

namespace shoal {
namespace {

absl::Status Dump(Cluster& cluster, const Model& model, const std::string& prefix) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
  for (const NamedTensor& tensor : model.Tensors()) {
    const Matrix& values = tensor.values;
    const int64_t size = SizeOf(values.type);
    std::vector<char> host(((values.rows - 1) * values.stride + values.cols) * size);
    stream->CopyBytes(host.data(), values.data, std::ssize(host));
    SHOAL_RETURN_IF_ERROR(stream->Synchronize());
    std::ofstream file(Cat(prefix, ".", cluster.world.rank(), ".", tensor.first_row, ".",
                           tensor.first_col, ".", values.rows, ".", values.cols, ".",
                           DTypeName(values.type), ".", tensor.name));
    for (int64_t row = 0; row < values.rows; ++row) {
      file.write(&host[row * values.stride * size], values.cols * size);
    }
    SHOAL_CHECK(file.flush().good());
  }
  return absl::OkStatus();
}

void Scatter(Plan& plan, const Config& config, const Topology& topology, int seed) {
  std::mt19937 random(seed);
  for (int table = 0; table < std::ssize(plan.tables); ++table) {
    const Sharding sharding = plan.tables[table].sharding;
    std::vector<int> ranks(topology.ranks());
    std::iota(ranks.begin(), ranks.end(), 0);
    if (sharding == Sharding::kNodeRow) {
      ranks = topology.members(static_cast<int>(random() % topology.nodes()));
    }
    std::ranges::shuffle(ranks, random);
    const size_t pieces = std::min<size_t>(ranks.size(), 2 + random() % ranks.size());
    plan.tables[table] =
        CutTable(config.tables[table], table, sharding, std::span(ranks).first(pieces));
    plan.tables[table].node_sums |= sharding == Sharding::kRow && random() % 2 == 0;
  }
}

absl::StatusOr<Report> DumpRun(Engine& engine, const std::string& config, const std::string& folder,
                               const char* seed) {
  std::ifstream stored_graph(folder + "/graph.json");
  const TrainOptions options = {
      .edit_graph =
          [&](ModelGraph& graph) {
            if (!stored_graph.is_open()) return absl::OkStatus();
            SHOAL_ASSIGN_OR_RETURN(graph, GraphFromJson(Json::parse(stored_graph), graph.Inputs()));
            return absl::OkStatus();
          },
      .edit_plan =
          [&](const Config& loaded, Plan& plan) {
            if (seed != nullptr) Scatter(plan, loaded, engine.world().topology(), std::stoi(seed));
          },
      .view_model =
          [&](Cluster& cluster, const Model& model, bool trained) {
            return Dump(cluster, model, folder + (trained ? "/after" : "/before"));
          }};
  SHOAL_ASSIGN_OR_RETURN(
      const TrainSummary summary,
      engine.Train({config,
                    {Cat("output=", folder, "/run"),
                     Cat("checkpoint.enabled=", stored_graph.is_open() ? "true" : "false")}},
                   options));
  const Json& eval = summary.json["eval"];
  return Report{.json = {{"steps", summary.json["steps"]},
                         {"train_loss", summary.json["train_loss"]},
                         {"auc", eval["auc"].is_null() ? Json(-1) : eval["auc"]},
                         {"log_loss", eval["log_loss"]}}};
}

// A model holds only its last step's negatives, so there is a run for each number of steps.
absl::StatusOr<Report> DumpNegatives(Engine& engine, const std::string& config, int steps) {
  Json drawn = Json::object();
  const auto read = [&](Cluster& cluster, const Model& model, bool trained) -> absl::Status {
    if (!trained) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
    for (const NegativeRows& negatives : model.dense().negatives()) {
      std::vector<uint64_t> ids(negatives.vectors.values.rows);
      stream->CopyBytes(ids.data(), negatives.ids, std::ssize(ids) * int64_t{sizeof(uint64_t)});
      SHOAL_RETURN_IF_ERROR(stream->Synchronize());
      drawn[negatives.name].push_back(ids);
    }
    return absl::OkStatus();
  };
  for (int step = 1; step <= steps; ++step) {
    const ConfigFile file = {config,
                             {Cat("output=", config, ".run", step), Cat("train.max_steps=", step),
                              "checkpoint.enabled=false"}};
    SHOAL_RETURN_IF_ERROR(engine.Train(file, {.view_model = read}).status());
  }
  return Report{.json = drawn};
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 3 || argc == 4);
  return shoal::RunOnAllRanks(/*json=*/true, [&](shoal::Engine& engine) {
    if (argc == 4 && std::string_view(argv[2]) == "--negatives") {
      return shoal::DumpNegatives(engine, argv[1], std::stoi(argv[3]));
    }
    return shoal::DumpRun(engine, argv[1], argv[2], argv[3]);
  });
}
