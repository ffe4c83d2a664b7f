// What the jagged operations do with one id or one bag. The devices supply only the loops.
#pragma once

#include <cstdint>

#include "kernels/jagged/jagged.h"
#include "kernels/keyed/key_places.h"

namespace shoal {

// Calls visit.operator()<T>() with the C++ type of the ids.
template <typename Visitor>
void VisitIdType(IdType type, const Visitor& visit) {
  if (type == IdType::kInt32) return visit.template operator()<int32_t>();
  visit.template operator()<int64_t>();
}

// Each thread block, or piece of a CPU loop, gets the same number of steps. A segment has one step
// for each element and one for its end, so a huge segment is shared out, and so is a long run of
// empty ones.
template <typename T>
struct Segments {
  const T* offsets;
  int64_t count;
  int64_t elements;
  int64_t stride = 1;  // From one segment's offset to the next one's.

  SHOAL_HOST_DEVICE int64_t Start(int64_t segment) const { return offsets[segment * stride]; }
  SHOAL_HOST_DEVICE int64_t FirstStep(int64_t segment) const { return Start(segment) + segment; }
  SHOAL_HOST_DEVICE int64_t steps() const { return elements == 0 ? 0 : elements + count; }
};

struct WeightedId {
  int64_t id;
  float weight;
};

SHOAL_HOST_DEVICE WeightedId ReadId(const BagsIn& bags, int64_t position) {
  return {bags.type == IdType::kInt32 ? static_cast<const int32_t*>(bags.ids)[position]
                                      : static_cast<const int64_t*>(bags.ids)[position],
          bags.weights == nullptr ? 1.0F : bags.weights[position]};
}

SHOAL_HOST_DEVICE void WriteId(const BagsOut& bags, int64_t position, WeightedId value) {
  if (bags.type == IdType::kInt32) {
    static_cast<int32_t*>(bags.ids)[position] = static_cast<int32_t>(value.id);
  } else {
    static_cast<int64_t*>(bags.ids)[position] = value.id;
  }
  if (bags.weights != nullptr) bags.weights[position] = value.weight;
}

// PermuteBags first sums the lengths of whole segments into the offsets of their first bags. The
// other bags and the ids then move by the same distance as their segment.

inline Segments<int32_t> OutputSegments(const PermuteBags& op) {
  return {op.output.offsets, op.bags_per_segment == 0 ? 0 : op.segments, op.output_ids,
          op.bags_per_segment};
}

SHOAL_HOST_DEVICE const int32_t* SourceOffsets(const PermuteBags& op, int64_t segment) {
  return op.input.offsets + int64_t{op.permute[segment]} * op.bags_per_segment;
}

SHOAL_HOST_DEVICE int32_t SourceLength(const PermuteBags& op, int64_t segment) {
  const int32_t* offsets = SourceOffsets(op, segment);
  return offsets[op.bags_per_segment] - offsets[0];
}

SHOAL_HOST_DEVICE void PlaceBag(const PermuteBags& op, int64_t segment, int32_t bag) {
  const int32_t* from = SourceOffsets(op, segment);
  const int64_t first = segment * op.bags_per_segment;
  const int32_t length = from[bag + 1] - from[bag];
  if (bag > 0) op.output.offsets[first + bag] = op.output.offsets[first] + (from[bag] - from[0]);
  op.output.lengths[first + bag] = length;
}

struct BucketedId {
  int32_t bucket;
  WeightedId value;
};

SHOAL_HOST_DEVICE BucketedId Bucketize(const BagsIn& bags, const BucketRule& rule,
                                       int32_t bag_length, int64_t position) {
  WeightedId value = ReadId(bags, position);
  if (rule.mean) value.weight /= static_cast<float>(bag_length);
  if (rule.buckets == 1) return {0, value};
  if (rule.keyed_rows > 0) {
    return {static_cast<int32_t>(ShardOfKey(value.id, rule.keyed_rows, rule.block, rule.buckets)),
            value};
  }
  const uint64_t id = bags.type == IdType::kInt32 ? static_cast<uint32_t>(value.id)
                                                  : static_cast<uint64_t>(value.id);
  const auto block = static_cast<uint64_t>(rule.block);
  const auto buckets = static_cast<uint64_t>(rule.buckets);
  const bool inside = id < block * buckets;
  const uint64_t divisor = inside ? block : buckets;
  // Most processors divide much faster in 32 bits.
  const uint64_t quotient = (id | divisor) >> 32 == 0
                                ? static_cast<uint32_t>(id) / static_cast<uint32_t>(divisor)
                                : id / divisor;
  const uint64_t remainder = id - quotient * divisor;
  value.id = static_cast<int64_t>(inside ? remainder : quotient);
  return {static_cast<int32_t>(inside ? quotient : remainder), value};
}

}  // namespace shoal
