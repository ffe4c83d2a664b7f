// What a run knows of its data, as JSON: the `lanes`, `train_files` and `eval_files` of a
// manifest's `run` object. The structs that are stored describe their fields.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "io/batches/lanes/lane_plan.h"
#include "io/batches/lanes/position.h"
#include "io/dataset/known_file.h"
#include "io/store/json_reader.h"

namespace shoal {

nlohmann::json DataFilesJson(const std::vector<DataFile>& files);
std::vector<DataFile> ReadDataFiles(const JsonReader& list);

nlohmann::json LanesJson(const LanePlan& plan, const PassPosition& position);
void ReadLanes(const JsonReader& value, LanePlan& plan, PassPosition& position);

}  // namespace shoal
