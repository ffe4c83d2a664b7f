// DCN-v2's interaction: x ← x0 ⊙ (U·V·x + c) + x, several times.
#pragma once

#include <vector>

#include "engine/dense/layer.h"
#include "engine/dense/linear.h"

namespace shoal {

class CrossNetwork : public Layer {
 public:
  CrossNetwork(const LayerContext& context, const Activation& x0, int layers, int rank);
  // Names the only reader of the output, so that the last layer can write what that one needs.
  void Feed(const Linear& reader);

  const Activation& output() const override { return output_; }
  void Forward(Stream& stream, int64_t samples) const override;
  void BackwardData(Stream& stream) const override;
  void BackwardWeights(Stream& stream) const override;

 private:
  struct Cross {
    Linear v;
    Linear u;
    Matrix x;
    Activation narrow;  // V·x
    Activation gate;    // U·V·x + c
    Matrix next;
    const Fp8Linear* reader = nullptr;  // Of `next`, if that is in FP8.
  };

  Activation x0_;
  std::vector<Cross> layers_;
  Activation output_;  // Its gradient is carried back through the layers in place.
};

}  // namespace shoal
