// Every id gets a key that names its output bag. A stable sort on the segment alone puts the keys
// in the output's order, since within a segment they already stand by sample and position.
#include <bit>

#include "kernels/jagged/cuda/jagged_walk.cuh"
#include "kernels/jagged/jagged.h"
#include "kernels/runtime/check.h"
#include "kernels/tables/cuda/key_sort.h"

namespace shoal {
namespace {

constexpr int kPositionBits = 32;
constexpr int kStepsPerBlock = 1024;

int BitsFor(int32_t count) { return std::bit_width(static_cast<uint32_t>(count - 1)); }

// Writes the keys (segment, sample, position from the high bits down), and the output's ids and
// weights in the input's order. There are under 2^31 bags, so a segment and a sample fit 32 bits.
__global__ void __launch_bounds__(kBlock)
    MakeKeysKernel(BlockBucketize op, Segments<int32_t> bags, int sample_bits, uint64_t* keys,
                   BagsOut unsorted) {
  bags.elements = bags.offsets[bags.count];
  if (int64_t{blockIdx.x} * kStepsPerBlock >= bags.steps()) return;
  WalkElements<kStepsPerBlock>(bags, [&](int32_t bag) {
    const BucketRule rule = op.rules[bag / op.samples];
    const int32_t sample = bag % op.samples;
    const int32_t length = bags.offsets[bag + 1] - bags.offsets[bag];
    return [&, rule, sample, length](int64_t position) {
      const BucketedId id = Bucketize(op.input, rule, length, position);
      const uint64_t segment = rule.first_segment + id.bucket * op.segment_stride;
      keys[position] = (segment << sample_bits | sample) << kPositionBits | position;
      WriteId(unsorted, position, id.value);
    };
  });
}

// A thread moves one id. A bag's length is where its keys end less where they start, so it takes
// two additions however long it is; the lengths must start at 0.
__global__ void GatherKernel(BlockBucketize op, int sample_bits, const uint64_t* sorted,
                             BagsIn unsorted, const int32_t* id_count) {
  const int64_t i = ThreadIndex();
  const int32_t count = *id_count;
  if (i >= count) return;
  const uint64_t key = sorted[i];
  const uint32_t bag = key >> kPositionBits;
  const bool starts = i == 0 || sorted[i - 1] >> kPositionBits != bag;
  const bool ends = i + 1 == count || sorted[i + 1] >> kPositionBits != bag;
  WriteId(op.output, i, ReadId(unsorted, static_cast<uint32_t>(key)));
  if (!starts && !ends) return;
  const uint32_t sample = bag & ((1U << sample_bits) - 1);
  atomicAdd(&op.output.lengths[(bag >> sample_bits) * op.samples + sample],
            static_cast<int32_t>((ends ? i + 1 : 0) - (starts ? i : 0)));
}

void MoveIds(CudaQueue& queue, const BlockBucketize& op, int32_t most_ids) {
  const Segments<int32_t> bags = {op.input.offsets, int64_t{op.features} * op.samples, most_ids};
  const int32_t* id_count = bags.offsets + bags.count;
  const int sample_bits = BitsFor(op.samples);
  const int low_bit = kPositionBits + sample_bits;
  const KeySort sort = {most_ids, low_bit, low_bit + BitsFor(op.segments), id_count};

  // Two arrays of keys, one of ids, half of one for the weights, then the sort's own.
  const int64_t words = RoundUp(most_ids, 2 * kWarp);
  const int64_t own_words = 3 * words + words / 2;
  const int64_t bytes = BlockBucketize::WorkspaceBytes(most_ids);
  SHOAL_CHECK(own_words * int64_t{sizeof(uint64_t)} + sort.ScratchBytes() <= bytes);
  auto* keys =
      static_cast<uint64_t*>(op.workspace != nullptr ? op.workspace : queue.Scratch(bytes));
  if (keys == nullptr) return;
  void* ids = keys + 2 * words;
  float* weights = op.output.weights ? reinterpret_cast<float*>(keys + 3 * words) : nullptr;

  LaunchKernel(queue, "BlockBucketize", MakeKeysKernel, CeilDiv(bags.steps(), kStepsPerBlock),
               kBlock, op, bags, sample_bits, keys,
               BagsOut{.ids = ids, .type = op.output.type, .weights = weights});
  const uint64_t* sorted = sort.Run(queue, keys, keys + words, keys + own_words);
  LaunchKernel(queue, "BlockBucketize", GatherKernel, BlocksFor(most_ids), kBlock, op, sample_bits,
               sorted, BagsIn{.ids = ids, .type = op.output.type, .weights = weights}, id_count);
}

}  // namespace

void BlockBucketize::RunOnCuda(CudaQueue& queue) const {
  const int64_t bags = int64_t{segments} * samples;
  if (bags > 0) {
    queue.Check(cudaMemsetAsync(output.lengths, 0, bags * sizeof(int32_t), queue.stream()),
                "BlockBucketize");
  }
  const int32_t most_ids = id_room > 0 ? id_room : id_count;
  if (most_ids > 0) MoveIds(queue, *this, most_ids);
  CompleteCumsum{output.lengths, bags, output.offsets}.RunOnCuda(queue);
}

}  // namespace shoal
