// Writes a recipe as the sections of a config.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "engine/graph/graph.h"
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

// The same model as blocks, with one more input for each history.
YamlOutput AttentionModel(const Draft& draft) {
  const Recipe& recipe = draft.recipe;
  YamlOutput blocks = YamlOutput::Map();
  // Returns the block's name, which must not hide a column or be that of a task.
  const auto add = [&](const std::string& wish, const YamlOutput& keys) {
    std::string name = wish;
    for (int number = 2; std::ranges::count(draft.columns, name, &ColumnUse::name) +
                             std::ranges::count(draft.labels, name, &LabelChoice::task) +
                             std::ranges::count(blocks.children, name, &YamlOutput::key) >
                         0;
         ++number) {
      name = Cat(wish, number);
    }
    blocks.Add(name, keys);
    return name;
  };
  const auto block = [](const char* op, const auto& in) {
    return YamlOutput::Map().Add("op", op).Add("in", in);
  };

  std::vector<std::string> inputs;
  if (!recipe.bottom.empty()) {
    inputs.push_back(add("bottom", block("mlp", "numeric").Add("widths", recipe.bottom)));
  } else if (std::ranges::count(draft.columns, ColumnKind::kNumber, &ColumnUse::kind) > 0) {
    inputs.emplace_back("numeric");
  }
  inputs.emplace_back(kAllFeatures);
  for (const History& history : draft.histories) {
    YamlOutput keys = block("target_attention", history.column).Add("query", history.query);
    inputs.push_back(add("interest", keys.Add("widths", std::vector{64, 32})));
  }
  if (recipe.input_dropout > 0) {
    inputs = {add("inputs", block("dropout", inputs).Add("rate", recipe.input_dropout))};
  }
  const std::string cross =
      add("cross", block("cross", inputs).Add("layers", 2).Add("rank", recipe.cross_rank));
  YamlOutput top = block("mlp", cross).Add("widths", recipe.top);
  if (recipe.dropout > 0) top.Add("dropout", recipe.dropout);
  add("top", top);
  return YamlOutput::Map().Add("blocks", blocks);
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
  config.Add("model", draft.attends ? AttentionModel(draft) : RecipeModel(draft.recipe));
  for (const History& history : draft.histories) {
    config.children.back().heading.push_back(Cat(DescribeHistory(draft, history), "."));
  }
  YamlOutput with_towers = tasks;
  for (YamlOutput& task : with_towers.children) task.Add("tower", std::vector{64});
  if (!tasks.children.empty()) config.Add("tasks", with_towers);
  config.Add("optimizer", RecipeOptimizer(draft.recipe)).Add("train", RecipeTrain(draft));
}

}  // namespace shoal
