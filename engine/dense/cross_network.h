// DCN-v2's interaction: x ← x0 ⊙ (U·V·x + c) + x, several times.
//
// That makes x = x0 ⊙ (1 + the gates U·V·x + c so far). Carrying their sum from layer to layer, and
// not x, moves fewer bytes, and in FP8 leaves x no reader but the next product.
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
  void Forward(LayerQueue& queue, int64_t samples) const override;
  void BackwardData(LayerQueue& queue) const override;
  void ListWeightGradients(std::vector<Gemm>& gemms) const override;

 private:
  struct Cross {
    Linear v;
    Linear u;
    Matrix x;
    Activation narrow;  // V·x
    Activation gates;  // Of this layer and those before. Its gradient is that of this layer's gate.
    Matrix next;
    const Fp8Linear* reader = nullptr;  // Of `next`, if that is in FP8.
  };

  Activation x0_;
  std::vector<Cross> layers_;
  Activation output_;  // Its gradient matrix serves each layer's `next` in turn.
};

}  // namespace shoal
