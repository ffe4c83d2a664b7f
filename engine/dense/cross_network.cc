#include "engine/dense/cross_network.h"

#include "kernels/layer_ops.h"

namespace shoal {

CrossNetwork::CrossNetwork(const LayerContext& context, const Activation& x0, int layers, int rank)
    : x0_(x0), output_{x0.values, context.NewGradient(x0.width), x0.width} {
  for (int i = 0; i < layers; ++i) {
    const Linear v(context, Cat("cross.", i, ".v"), x0.width, rank, Epilogue::kNone);
    if (i > 0) Feed(v);
    layers_.push_back({.v = v,
                       .u = {context, Cat("cross.", i, ".u"), rank, x0.width, Epilogue::kBias},
                       .x = output_.values,
                       .narrow = context.NewActivation(rank),
                       .gate = context.NewActivation(x0.width),
                       .next = context.NewMatrix(x0.width)});
    output_.values = layers_.back().next;
  }
}

void CrossNetwork::Feed(const Linear& reader) {
  layers_.back().reader = reader.fp8();
  if (reader.fp8() != nullptr) reader.fp8()->ExpectCastInput();
}

void CrossNetwork::Forward(Stream& stream, int64_t samples) const {
  for (const Cross& layer : layers_) {
    const Matrix x = FirstRows(layer.x, samples);
    const Matrix narrow = FirstRows(layer.narrow.values, samples);
    const Matrix gate = FirstRows(layer.gate.values, samples);
    layer.v.Forward(stream, x, narrow);
    layer.u.Forward(stream, narrow, gate);
    const CrossForward cross = {.x0 = FirstRows(x0_.values, samples),
                                .u = gate,
                                .x = x,
                                .next = FirstRows(layer.next, samples)};
    if (layer.reader == nullptr) {
      stream.Launch(cross);
    } else {
      // A later layer's residual path reads it too.
      layer.reader->CastInput(stream, cross, &layer != &layers_.back() || layer.reader->in_bf16());
    }
  }
}

void CrossNetwork::BackwardData(Stream& stream) const {
  for (size_t i = layers_.size(); i-- > 0;) {
    const Cross& layer = layers_[i];
    layer.u.MakeGradient(stream, CrossBackward{.x0 = x0_.values,
                                               .u = layer.gate.values,
                                               .grad_next = output_.gradient,
                                               .grad_u = layer.gate.gradient,
                                               .grad_x0 = x0_.gradient,
                                               .strip_sums = layer.u.bias_sums(),
                                               .accumulate = i + 1 < layers_.size(),
                                               .x_is_x0 = i == 0});
    layer.u.BackwardData(stream, layer.gate.gradient, layer.narrow.gradient);
    layer.v.TakeGradient(stream, layer.narrow.gradient);
    layer.v.BackwardData(stream, layer.narrow.gradient, i == 0 ? x0_.gradient : output_.gradient,
                         /*accumulate=*/true);
  }
}

void CrossNetwork::BackwardWeights(Stream& stream) const {
  for (const Cross& layer : layers_) {
    layer.u.BackwardWeights(stream, layer.narrow.values, layer.gate.gradient);
    layer.v.BackwardWeights(stream, layer.x, layer.narrow.gradient);
  }
}

}  // namespace shoal
