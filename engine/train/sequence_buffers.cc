#include "engine/train/sequence_buffers.h"

#include "kernels/jagged/jagged.h"

namespace shoal {

void SequenceBuffers::Allocate(Arena& arena, const DenseModel& dense) {
  const int64_t samples = dense.pooled().values.rows;
  arrays_.resize(dense.tokens().size());
  batches_.resize(arrays_.size());
  for (int feature = 0; feature < std::ssize(arrays_); ++feature) {
    const Sequence* sequence = dense.sequence(feature);
    if (sequence == nullptr) continue;
    arrays_[feature] = {arena.New<int32_t>(samples), arena.New<int32_t>(samples + 1),
                        arena.New<int64_t>(sequence->needs_ids() ? sequence->room() : 0)};
  }
}

void SequenceBuffers::Load(Stream& stream, const Batch& batch) {
  const int64_t* next_ids = batch.ids.data();
  for (int feature = 0; feature < std::ssize(arrays_); ++feature) {
    const Arrays& arrays = arrays_[feature];
    const int64_t tokens = batch.ids_per_feature[feature];
    const int64_t* ids = std::exchange(next_ids, next_ids + tokens);
    if (arrays.lengths == nullptr) continue;
    stream.Copy(arrays.lengths, batch.lengths.data() + feature * batch.samples, batch.samples);
    stream.Launch(CompleteCumsum{
        .lengths = arrays.lengths, .count = batch.samples, .offsets = arrays.offsets});
    if (arrays.ids != nullptr) stream.Copy(arrays.ids, ids, tokens);
    batches_[feature] = {.offsets = arrays.offsets,
                         .tokens = tokens,
                         .ids = reinterpret_cast<const uint64_t*>(arrays.ids)};
  }
}

}  // namespace shoal
