// The model and the training that `shoal init` chooses for a draft.
#pragma once

#include <cstdint>
#include <vector>

#include "io/yaml/output.h"

namespace shoal {

struct Draft;

// The sizes and rates of a DCN-v2 model.
struct Recipe {
  double holdout = 0;  // The share of the rows that ChooseSplit expects to hold out.
  int dim = 0;
  std::vector<int> bottom;
  int cross_rank = 0;
  std::vector<int> top;
  double input_dropout = 0;
  double dropout = 0;
  double init_range = 0;
  double dense_lr = 0;
  double weight_decay = 0;  // Only the dense weights decay.
  int64_t batch = 0;
  int64_t epochs = 0;
  int64_t patience = 0;
  double average = 0;
};

// Fills in the draft's recipe and the rows of its tables. `row_bytes` is a mean, as text.
void ChooseRecipe(double row_bytes, Draft& draft);

YamlOutput DraftTableDefaults(const Draft& draft);

// Adds the sections from `model` on. `tasks` has an entry for each of the draft's labels, which
// says what that task learns; it is empty if the config has data.label.
void AddRecipe(const Draft& draft, const YamlOutput& tasks, YamlOutput& config);

}  // namespace shoal
