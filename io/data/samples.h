// Decoded samples in growable arrays: what a format produces, before it is packed into a Batch.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/data/data_spec.h"

namespace shoal {

struct FeatureBags {
  std::vector<int32_t> lengths;  // [sample]
  std::vector<int64_t> ids;
  std::vector<float> weights;  // As `ids`, or empty if the feature has none.
};

struct Samples {
  // Empties the arrays and keeps their memory.
  void Reset(const DataSpec& spec) {
    numeric.clear();
    labels.clear();
    weights.clear();
    kept.clear();
    features.resize(spec.features.size());
    for (FeatureBags& bags : features) {
      bags.lengths.clear();
      bags.ids.clear();
      bags.weights.clear();
    }
  }

  std::vector<float> numeric;  // [sample][column]
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<FeatureBags> features;
  std::vector<std::string> kept;  // [sample][column]
};

}  // namespace shoal
