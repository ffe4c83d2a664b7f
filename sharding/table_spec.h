// The tables of a model and the features that read them, before any plan places them.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/pooling.h"
#include "optim/optimizer.h"

namespace shoal {

inline constexpr int kMaxDim = 4096;
inline constexpr int64_t kMaxRows = int64_t{1} << 40;

struct TableSpec {
  std::string name;
  int64_t rows = 0;
  int dim = 0;
  float init_range = 0;
  Optimizer optimizer;  // One of SparseRules().
};

// Many features may share a table.
struct FeatureSpec {
  int table = 0;
  Pooling pooling = Pooling::kSum;
};

}  // namespace shoal
