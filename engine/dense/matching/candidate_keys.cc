#include "engine/dense/matching/candidate_keys.h"

#include <numeric>

#include "kernels/dense/workspace.h"
#include "kernels/jagged/jagged.h"
#include "kernels/profile/work.h"

namespace shoal {

InputKeys::InputKeys(const Config& config, ValueId value) {
  const ModelGraph& graph = config.model.graph;
  const DataSpec& spec = config.data.spec;
  for (const ValueId source : graph.SourcesOf(value)) {
    if (source == graph.numeric()) {
      numeric_count_ = std::ssize(spec.numeric);
    } else {
      sources_.push_back({source, !spec.features[source].weights_column.empty()});
    }
  }
}

std::vector<uint64_t> InputKeys::Of(const Batch& batch) const {
  std::vector<int32_t> offsets(batch.samples + 1);
  std::vector<uint64_t> keys(batch.samples);
  Hash(nullptr, batch, offsets.data(), keys.data());
  return keys;
}

void InputKeys::Write(Stream& stream, const Batch& batch, int32_t* offsets, uint64_t* keys) const {
  Hash(stream.cuda_queue(), batch, offsets, keys);
  Account(stream, [&] {
    int64_t bytes = 4 * batch.samples * numeric_count_;
    for (const Source& source : sources_) {
      bytes += 28 * batch.samples + 8 * batch.ids_per_feature[source.feature];
    }
    return KernelWork{"HashInputs", static_cast<double>(bytes)};
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the operations write through both.
void InputKeys::Hash(CudaQueue* queue, const Batch& batch, int32_t* offsets, uint64_t* keys) const {
  const Workspace space(queue);
  HashInputs all = {.samples = batch.samples,
                    .real_samples = batch.real_samples,
                    .sample_weights = batch.sample_weights.data(),
                    .lengths = batch.lengths.data(),
                    .features = std::ssize(batch.ids_per_feature),
                    .restart = true,
                    .keys = keys};
  for (const Source& source : sources_) {
    const auto counts = batch.ids_per_feature.begin();
    const int64_t first = std::reduce(counts, counts + source.feature);
    space.Launch(CompleteCumsum{.lengths = batch.lengths.data() + source.feature * batch.samples,
                                .count = batch.samples,
                                .offsets = offsets});
    HashInputs bags = all;
    bags.offsets = offsets;
    bags.ids = batch.ids.data() + first;
    if (source.weighted) bags.numbers = batch.id_weights.data() + first;
    space.Launch(bags);
    all.restart = false;
  }
  if (numeric_count_ == 0) return;
  all.width = numeric_count_;
  all.numbers = batch.numeric.data();
  space.Launch(all);
}

}  // namespace shoal
