#include "io/batches/synthetic_source.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/formats/id_hash.h"
#include "io/formats/limits.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

constexpr float kPositiveShare = 0.25F;
constexpr float kNumberLabelRange = 10;

// Spreads the popular ids over the table, as hashing does with real ones.
int64_t Scatter(uint64_t popularity_rank, uint64_t rows) {
  constexpr uint64_t kMultiplier = 2654435761;
  if (popularity_rank >> 32 == 0) return static_cast<int64_t>(popularity_rank * kMultiplier % rows);
  return static_cast<int64_t>(__uint128_t{popularity_rank} * kMultiplier % rows);
}

// The lengths of a column's bags. Each global batch has them evenly spread, in a scattered order.
struct BagLengths {
  BagLengths(const SyntheticSpec& spec, const IdColumn& feature) : batch(spec.batch) {
    if (spec.bags.contains(feature.column)) shortest = longest = spec.bags.at(feature.column);
    if (spec.shortest_bags.contains(feature.column))
      shortest = spec.shortest_bags.at(feature.column);
    while (std::gcd(stride, batch) > 1) ++stride;
  }
  bool operator==(const BagLengths&) const = default;

  int32_t Of(int64_t record) const {
    const int64_t span = longest - shortest;
    if (span == 0 || batch == 1) return longest;
    const int64_t rank = record % batch * stride % batch;
    // Each length gets an equal share of a large batch. A small one takes equal steps.
    return shortest + static_cast<int32_t>(span < batch ? rank * (span + 1) / batch
                                                        : rank * span / (batch - 1));
  }

  int32_t shortest = 1;
  int32_t longest = 1;
  int64_t batch;
  int64_t stride = 37;
};

class SyntheticDecoder : public RecordDecoder {
 public:
  SyntheticDecoder(const DataSpec& spec, uint64_t seed) : spec_(spec), seed_(seed) {}

  absl::Status Decode(std::span<const Record> records, bool /*is_last*/,
                      Samples& samples) const override {
    DrawLabels(records, samples);
    std::vector<uint64_t> numeric_keys;
    for (const NumericColumn& numeric : spec_.numeric) {
      numeric_keys.push_back(ColumnKey(numeric.column));
    }
    for (const Record& record : records) {
      for (const uint64_t key : numeric_keys) {
        samples.numeric.push_back(UnitFloat(RandomBits(key, record.position)));
      }
    }
    samples.weights.insert(samples.weights.end(), records.size(), 1);
    for (size_t i = 0; i < spec_.features.size(); ++i) {
      DrawBags(spec_.features[i], records, samples.features[i]);
    }
    return absl::OkStatus();
  }

 private:
  uint64_t ColumnKey(const std::string& name) const { return RandomBits(seed_, HashText(name)); }

  void DrawLabels(std::span<const Record> records, Samples& samples) const {
    const size_t tasks = spec_.labels.size();
    float* labels = Lengthen(samples.labels, records.size() * tasks);
    for (size_t task = 0; task < tasks; ++task) {
      const LabelColumn& label = spec_.labels[task];
      const uint64_t key = ColumnKey(label.column);
      for (size_t i = 0; i < records.size(); ++i) {
        const float u = UnitFloat(RandomBits(key, records[i].position));
        const float positive = u < kPositiveShare ? 1 : 0;
        const float drawn = label.is_number ? kNumberLabelRange * u : positive;
        labels[i * tasks + task] = label.is_absent ? UnreadLabel(label) : drawn;
      }
    }
  }

  void DrawBags(const IdColumn& feature, std::span<const Record> records, FeatureBags& bags) const {
    const BagLengths lengths(spec_.synthetic, feature);
    const uint64_t key = ColumnKey(feature.column);
    const bool zipf = spec_.synthetic.ids == IdDistribution::kZipf;
    const auto rows = static_cast<double>(feature.rows);
    const double log_rows = std::log2(rows + 1);

    bags.ids.reserve(bags.ids.size() + records.size() * lengths.shortest);
    for (const Record& record : records) {
      const int32_t length = bags.lengths.emplace_back(lengths.Of(record.position));
      const uint64_t bag_key = RandomBits(key, record.position);
      for (int position = 0; position < length; ++position) {
        const double u = UnitDouble(RandomBits(bag_key, position));
        const auto rank = static_cast<uint64_t>(zipf ? std::exp2(u * log_rows) - 1 : u * rows);
        const uint64_t id = std::min<uint64_t>(rank, feature.rows - 1);
        bags.ids.push_back(feature.is_keyed() ? DrawKey(id, record) : Scatter(id, feature.rows));
      }
    }
  }

  // In each batch, a share of the ids stand for keys that only this batch has.
  int64_t DrawKey(uint64_t id, const Record& record) const {
    const uint64_t bits = RandomBits(seed_, record.position / spec_.synthetic.batch, id);
    const bool is_new = UnitDouble(bits) < spec_.synthetic.new_ids;
    return static_cast<int64_t>(is_new ? Mix(bits) : SyntheticKey(id));
  }

  const DataSpec& spec_;
  const uint64_t seed_;
};

class SyntheticSource : public RecordSource {
 public:
  SyntheticSource(const DataSpec& spec, uint64_t seed, int64_t first)
      : decoder_(std::make_shared<SyntheticDecoder>(spec, seed)),
        records_(spec.synthetic.records),
        next_(std::min(first, records_)) {}

  absl::Status Read(int64_t most, RecordChunk& chunk) override {
    chunk.decoder = decoder_;
    chunk.records.resize(std::min(most, records_ - next_));
    for (Record& record : chunk.records) record.position = next_++;
    return absl::OkStatus();
  }

  bool ended() const override { return next_ == records_; }
  int64_t next_record() const override { return next_; }
  double share_read() const override { return static_cast<double>(next_) / records_; }

 private:
  const std::shared_ptr<const RecordDecoder> decoder_;
  const int64_t records_;
  int64_t next_;
};

}  // namespace

absl::Status CheckSyntheticSpec(const DataSpec& spec, int64_t largest_slice) {
  if (spec.synthetic.records < 1) return BadInput("the synthetic data has no rows");
  int64_t ids_per_sample = 0;
  for (const IdColumn& feature : spec.features) {
    const BagLengths lengths(spec.synthetic, feature);
    const IdColumn& first = feature.as_long_as ? spec.features[*feature.as_long_as] : feature;
    if (lengths != BagLengths(spec.synthetic, first)) {
      return BadInput("the model joins '", feature.column, "' and '", first.column,
                      "' token by token, so they need the same data.synthetic.bags");
    }
    const int length = lengths.longest;
    if (length < 0 || length > kMaxBagLength) {
      return BadInput("the synthetic bags of '", feature.column, "' have ", length,
                      " ids; a bag holds 0 to ", kMaxBagLength);
    }
    ids_per_sample += length;
  }
  if (ids_per_sample > kMaxIdsPerBatch / largest_slice) {
    return BadInput(largest_slice, " samples of ", ids_per_sample, " ids are more than the ",
                    kMaxIdsPerBatch, " ids that a rank takes in a batch; lower train.batch");
  }
  return absl::OkStatus();
}

std::unique_ptr<RecordSource> OpenSyntheticSource(const DataSpec& spec, uint64_t seed,
                                                  int64_t first) {
  return std::make_unique<SyntheticSource>(spec, seed, first);
}

}  // namespace shoal
