#include "engine/planning/dense_cost.h"

#include "engine/dense/dense_model.h"
#include "engine/dense/dry_run.h"

namespace shoal {

DenseCost PriceDenseLayers(const Config& config, const Hardware& hardware, DType type,
                           int64_t samples) {
  DryRunDevice device;
  const DenseModel model(device, config, type, samples);
  DenseCost cost = {.bytes = static_cast<double>(device.peak_bytes()),
                    .parameters = static_cast<double>(model.parameters().gradients().cols),
                    .pooled_width = static_cast<double>(model.pooled().values.cols)};

  Arena batch(device);
  const int64_t numeric_count = std::ssize(config.data.spec.numeric);
  DryRunStream stream(hardware.multiprocessors);
  model.ForwardBottom(
      stream, FloatMatrix(batch.New<float>(samples * numeric_count), samples, numeric_count));
  cost.bottom = stream.Take();
  model.ForwardTop(stream, {});
  cost.top = stream.Take();
  model.BackwardTop(stream);
  cost.data = stream.Take();
  cost.late_buckets = {cost.parameters};
  model.BackwardWeights(stream, stream, /*alone=*/samples == config.train.batch);
  cost.weights = stream.Take();
  model.fp8().RecordMaxima(stream);
  model.parameters().Update(stream, nullptr, nullptr);
  cost.update = stream.Take();
  return cost;
}

}  // namespace shoal
