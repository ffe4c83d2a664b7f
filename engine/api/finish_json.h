// What `train` and `inspect` say of a pass through the holdout.
#pragma once

#include "engine/saved/run_state.h"
#include "io/json.h"

namespace shoal {

inline Json FinishToJson(const RunState& run) {
  if (!run.finish) return nullptr;
  return {{"from_step", run.finish->from_step},
          {"steps", run.steps - run.finish->after_step},
          {"samples", run.finish->samples}};
}

}  // namespace shoal
