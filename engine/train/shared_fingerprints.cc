#include "engine/train/shared_fingerprints.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "engine/cluster/in_step.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/dataset/each_file.h"
#include "io/dataset/fingerprints.h"
#include "io/formats/fixed/torchrec_day.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

void AddFingerprints(const DataSpec& spec, const std::vector<std::string>& files,
                     const World& world, double timeout_s, FingerprintBook& book) {
  const std::vector<std::string> names = NameEachDayOnce(files);
  // The last rank starts, since the first has other files to look into.
  const auto paths_of = [&](int rank) {
    std::vector<std::string> paths;
    for (size_t i = world.size() - 1 - rank; i < names.size(); i += world.size()) {
      paths.push_back(names[i]);
    }
    return paths;
  };
  nlohmann::json own = nlohmann::json::array();
  const auto take = [&](const std::string& path) {
    return TakeFingerprints(spec, path, names.size());
  };
  WorkInStep(world, timeout_s, [&](const OnProgress& on_progress) {
    return LookAtEachFile(paths_of(world.rank()), take, [&](size_t, const Fingerprints& prints) {
      own.push_back({{"all", prints.all}, {"chosen", prints.chosen}, {"whole", prints.whole}});
      on_progress();
      return absl::OkStatus();
    });
  }).IgnoreError();

  const std::vector<std::string> by_rank = GatherOnFirstRank(world, own.dump());
  for (int rank = 0; rank < world.size() && world.rank() == 0; ++rank) {
    const nlohmann::json theirs = nlohmann::json::parse(by_rank[rank]);
    const std::vector<std::string> paths = paths_of(rank);
    for (size_t i = 0; i < paths.size(); ++i) {
      // The first rank looks for itself where another could not read the file.
      if (theirs[i]["all"].empty()) continue;
      book[paths[i]] = {theirs[i]["all"], theirs[i]["chosen"], theirs[i]["whole"]};
    }
  }
}

}  // namespace

std::shared_ptr<const FingerprintBook> ShareOutFingerprints(const DataConfig& data,
                                                            const World& world, double timeout_s) {
  auto book = std::make_shared<FingerprintBook>();
  for (const auto& [files, plan] : {std::pair(&data.train, data.train_lanes.get()),
                                    std::pair(&data.eval, data.eval_lanes.get())}) {
    if (plan != nullptr && plan->lanes > 1)
      AddFingerprints(data.spec, *files, world, timeout_s, *book);
  }
  return book;
}

}  // namespace shoal
