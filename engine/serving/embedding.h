// What `shoal embed` takes from a model: the values that a name stands for, and their inputs.
#pragma once

#include <string>
#include <vector>

#include "engine/config/config.h"

namespace shoal {

// The column of the result that holds the vectors.
inline constexpr char kVectorColumn[] = "vector";

// Makes the model give the vectors of the block or input `name` in place of its predictions, and
// makes optional the columns that those do not depend on.
absl::Status ChooseEmbedding(const std::string& name, Config& config);

// The length of each vector; 0 for a model that predicts.
int64_t EmbeddingWidth(const ModelConfig& model);

// By value of the graph: whether the model's outputs depend on it.
std::vector<bool> ValuesInUse(const ModelConfig& model);

}  // namespace shoal
