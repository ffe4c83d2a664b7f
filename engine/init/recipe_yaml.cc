// Writes a recipe as the sections of a config.
#include "engine/init/draft.h"
#include "engine/init/recipe.h"
#include "io/yaml/output.h"

namespace shoal {

YamlOutput DraftTableDefaults(const Draft& draft) {
  YamlOutput defaults = YamlOutput::Map().Add("dim", draft.recipe.dim).Add("init_range", 0.05);
  if (draft.spec.format == DataFormat::kTorchrecNpy) defaults.Add("ids", "modulo");
  return defaults;
}

void AddRecipe(const Draft& draft, const YamlOutput& tasks, YamlOutput& config) {
  const Recipe& recipe = draft.recipe;
  YamlOutput model = YamlOutput::Map();
  if (!recipe.bottom.empty()) model.Add("bottom", recipe.bottom);
  model.Add("interaction", "cross");
  model.Add("cross", YamlOutput::Map().Add("layers", 2).Add("rank", recipe.cross_rank));
  config.Add("model", model.Add("top", recipe.top));
  if (!tasks.children.empty()) config.Add("tasks", tasks);
  YamlOutput rules = YamlOutput::Map();
  rules.Add("sparse", YamlOutput::Map().Add("name", "rowwise_adagrad").Add("lr", recipe.sparse_lr));
  rules.Add("dense", YamlOutput::Map().Add("name", "adam").Add("lr", recipe.dense_lr));
  config.Add("optimizer", rules);
  YamlOutput train = YamlOutput::Map().Add("batch", recipe.batch);
  train.Add("epochs", recipe.epochs,
            "The rarer the ids, the sooner further passes only learn them by heart.");
  config.Add("train", train);
}

}  // namespace shoal
