#include "engine/planning/dense_cost.h"

#include <algorithm>
#include <cmath>

#include "engine/dense/dense_model.h"
#include "engine/dense/dry_run.h"

namespace shoal {

DenseCost PriceDenseLayers(const Config& config, const Hardware& hardware, DType type,
                           int64_t samples, std::span<const double> mean_lengths) {
  DryRunDevice device;
  DenseModel model(device, config, type, samples);
  if (samples < config.train.batch) model.CutIntoBuckets();
  const auto ranks = static_cast<int>(CeilDiv(config.train.batch, std::max<int64_t>(samples, 1)));
  model.ShareCandidates(0, ranks).IgnoreError();  // This device never runs out.
  DenseCost cost = {.bytes = static_cast<double>(device.peak_bytes()),
                    .parameters = static_cast<double>(model.parameters().gradients().cols),
                    .pooled_width = static_cast<double>(model.pooled().values.cols)};
  const auto add_room = [&](const Matrix& values) {
    cost.token_values += static_cast<double>(values.rows * values.stride);
  };
  for (const PooledMatrices& tokens : model.tokens()) add_room(tokens.values);
  for (const NegativeRows& negatives : model.negatives()) add_room(negatives.vectors.values);
  std::vector<SequenceBatch> sequences;
  for (const double length : mean_lengths) {
    sequences.push_back({.tokens = std::llround(length * static_cast<double>(samples))});
  }
  if (!sequences.empty()) model.SetSequences(sequences, samples, /*training=*/true);

  Arena batch(device);
  const int64_t numeric_count = std::ssize(config.data.spec.numeric);
  DryRunStream stream(hardware.multiprocessors);
  model.ForwardBottom(
      stream, FloatMatrix(batch.New<float>(samples * numeric_count), samples, numeric_count));
  cost.bottom = stream.Take();
  const float* floats = batch.New<float>(kMaxTasks);  // Nothing reads them.
  const Targets targets = {floats, floats, floats, floats, batch.New<uint64_t>(1)};
  model.ForwardTop(stream, targets);
  if (model.heads().shares_candidates()) model.heads().ScoreCandidates(stream, targets);
  const std::optional<Gemm> left = model.BackwardEarly(stream);
  size_t bucket = 0;
  const auto fill_bucket = [&] {
    model.BackwardWeights(stream, stream, bucket);
    size_t values = 0;
    for (const std::span<float> part : model.buckets()[bucket++].gradients) values += part.size();
    return static_cast<double>(values);
  };
  if (model.has_early_bucket()) cost.early_parameters = fill_bucket();
  cost.top = stream.Take();
  model.BackwardTop(stream, left);
  cost.data = stream.Take();
  while (bucket < model.buckets().size()) cost.late_buckets.push_back(fill_bucket());
  cost.weights = stream.Take();
  model.fp8().RecordMaxima(stream);
  model.parameters().Update(stream, nullptr, nullptr);
  cost.update = stream.Take();
  return cost;
}

}  // namespace shoal
