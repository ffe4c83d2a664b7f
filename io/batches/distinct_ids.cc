#include "io/batches/distinct_ids.h"

#include <bit>
#include <utility>
#include <vector>

#include "kernels/runtime/random.h"

namespace shoal {
namespace {

// A count travels as a float, which is exact up to here. An id that occurs more often travels
// again.
constexpr float kMostMergedRepeats = 1 << 24;

// Keeps the first occurrence of each id, and leaves each token's index among those in `slots`.
void KeepFirstOccurrences(const SequenceIds& sequence, RoutedSequence& routed) {
  const bool merges = sequence.repeats == Repeats::kMerged;
  // A hash set of 1 + index, at most half full.
  std::vector<int32_t> seen(merges ? std::bit_ceil(2 * sequence.ids.size()) : 1);
  const size_t mask = seen.size() - 1;
  int64_t* ids = routed.ids.data();
  float* counts = routed.counts.data();
  int32_t kept = 0;
  size_t token = 0;
  for (size_t sample = 0; sample < sequence.lengths.size(); ++sample) {
    const int32_t kept_before = kept;
    for (const size_t end = token + sequence.lengths[sample]; token < end; ++token) {
      const int64_t id = sequence.ids[token];
      size_t at = Mix(id) & mask;
      while (merges && seen[at] != 0 && ids[seen[at] - 1] != id) at = (at + 1) & mask;
      if (!merges || seen[at] == 0 || counts[seen[at] - 1] == kMostMergedRepeats) {
        ids[kept] = id;
        counts[kept] = 0;
        seen[at] = ++kept;
      }
      counts[seen[at] - 1] += 1;
      routed.slots.data()[token] = seen[at] - 1;
    }
    routed.lengths.data()[sample] = kept - kept_before;
  }
  routed.id_count = kept;
}

}  // namespace

absl::Status RouteSequence(Device& device, const SequenceIds& sequence,
                           absl::FunctionRef<int64_t(int64_t)> shard_of, RoutedSequence& routed) {
  constexpr Memory kMemory = Memory::kStaging;
  const int64_t tokens = std::ssize(sequence.ids);
  SHOAL_RETURN_IF_ERROR(routed.lengths.Reserve(device, std::ssize(sequence.lengths), kMemory));
  SHOAL_RETURN_IF_ERROR(routed.ids.Reserve(device, tokens, kMemory));
  SHOAL_RETURN_IF_ERROR(routed.counts.Reserve(device, tokens, kMemory));
  SHOAL_RETURN_IF_ERROR(routed.slots.Reserve(device, tokens, kMemory));
  KeepFirstOccurrences(sequence, routed);
  if (sequence.shards == 1) return absl::OkStatus();

  // A counting sort by shard, which is stable, as BlockBucketize is.
  std::vector<int32_t> places(routed.id_count);
  std::vector<int32_t> next(sequence.shards);
  for (int64_t i = 0; i < routed.id_count; ++i) {
    places[i] = static_cast<int32_t>(shard_of(routed.ids.data()[i]));
    ++next[places[i]];
  }
  int32_t start = 0;
  for (int32_t& count : next) start += std::exchange(count, start);
  for (int32_t& place : places) place = next[place]++;
  for (int32_t& slot : std::span(routed.slots.data(), tokens)) slot = places[slot];
  return absl::OkStatus();
}

}  // namespace shoal
