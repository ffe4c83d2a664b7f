// The results that hold more than JSON.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/init/draft.h"
#include "io/json.h"
#include "sharding/planner/planner.h"

namespace shoal {

// What `init` has found in the data, and the config that it has chosen.
struct InitResult {
  Draft draft;
  Json json;  // Its `yaml` is the text that was written, or has absolute paths if none was.
};

// The parts of a predicted step, by their names in words.
inline constexpr std::pair<const char*, double StepTime::*> kStepParts[] = {
    {"sort ids", &StepTime::prepare},   {"exchange ids", &StepTime::id_exchange},
    {"lookup", &StepTime::lookup},      {"exchange vectors", &StepTime::vector_exchange},
    {"dense layers", &StepTime::dense}, {"exchange gradients", &StepTime::gradient_exchange},
    {"update rows", &StepTime::update}, {"all-reduce", &StepTime::all_reduce},
    {"fetch rows", &StepTime::fetch},   {"copy vectors", &StepTime::copies}};

// Where tables would live, and what that would cost.
struct PlanResult {
  std::vector<TableSpec> tables;
  int64_t batch = 0;
  Machine machine;
  Plan plan;
  Forecast forecast;
  std::string hardware;  // The device's description.
  int64_t sampled_records = 0;
  Json model;  // Its `blocks` and `tasks`.

  Json ToJson() const;
};

}  // namespace shoal
