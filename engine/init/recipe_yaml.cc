// Writes a recipe as the sections of a config.
#include <cmath>

#include "engine/init/draft.h"
#include "engine/init/recipe.h"
#include "io/yaml/output.h"

namespace shoal {
namespace {

YamlOutput RecipeModel(const Recipe& recipe) {
  YamlOutput model = YamlOutput::Map();
  if (!recipe.bottom.empty()) model.Add("bottom", recipe.bottom);
  if (recipe.input_dropout > 0) model.Add("input_dropout", recipe.input_dropout);
  model.Add("interaction", "cross");
  model.Add("cross", YamlOutput::Map().Add("layers", 2).Add("rank", recipe.cross_rank));
  model.Add("top", recipe.top);
  if (recipe.dropout > 0) model.Add("dropout", recipe.dropout);
  return model;
}

YamlOutput RecipeOptimizer(const Recipe& recipe) {
  // Adagrad's first step has the full rate however small its gradient, unless eps outweighs that.
  // The loss is a mean, so an occurrence's gradient goes as 1/batch, and eps must too.
  const double eps = std::round(0.25e5 / static_cast<double>(recipe.batch)) / 1e5;
  YamlOutput sparse = YamlOutput::Map().Add("name", "rowwise_adagrad").Add("lr", 0.1);
  YamlOutput dense = YamlOutput::Map().Add("name", "adamw").Add("lr", recipe.dense_lr);
  return YamlOutput::Map()
      .Add("sparse", sparse.Add("eps", eps), "A large eps keeps the rows of rare ids near zero.")
      .Add("dense", dense.Add("weight_decay", recipe.weight_decay));
}

YamlOutput RecipeTrain(const Draft& draft) {
  const Recipe& recipe = draft.recipe;
  YamlOutput train = YamlOutput::Map().Add("batch", recipe.batch);
  train.Add("epochs", recipe.epochs, "At most; patience usually ends the run sooner.");
  train.Add("evals_per_epoch", 2);
  train.Add("monitor", draft.labels.size() == 1 ? "log_loss" : "loss");
  train.Add("patience", recipe.patience, "Stops after so many evaluations without a lower loss.");
  train.Add("average", recipe.average,
            "Evaluates and exports a moving average of the dense weights.");
  if (recipe.holdout > 0) {
    train.Add("finish_on_holdout", true,
              "At the end, the best model learns the held-out rows too.");
  }
  return train;
}

}  // namespace

YamlOutput DraftTableDefaults(const Draft& draft) {
  return YamlOutput::Map()
      .Add("ids", "key")
      .Add("dim", draft.recipe.dim)
      .Add("init_range", draft.recipe.init_range);
}

void AddRecipe(const Draft& draft, const YamlOutput& tasks, YamlOutput& config) {
  config.Add("model", RecipeModel(draft.recipe));
  YamlOutput with_towers = tasks;
  for (YamlOutput& task : with_towers.children) task.Add("tower", std::vector{64});
  if (!tasks.children.empty()) config.Add("tasks", with_towers);
  config.Add("optimizer", RecipeOptimizer(draft.recipe)).Add("train", RecipeTrain(draft));
}

}  // namespace shoal
