#include "engine/serving/served_items.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/serving/sorted_keys.h"
#include "kernels/runtime/batch.h"

namespace shoal {
namespace {

class PackedItems : public ItemShare {
 public:
  PackedItems(Cluster& cluster, const ServedTables& tables, const TableSpec& spec, int table)
      : device_(*cluster.device), tables_(tables), table_(table), keyed_(spec.keyed) {
    const int rank = cluster.world.rank();
    const int ranks = cluster.world.size();
    if (keyed_) {
      keys_ = tables.KeysInUse(table, [&](uint64_t key) {
        return key % static_cast<uint64_t>(ranks) == static_cast<uint64_t>(rank);
      });
    } else {
      rows_ = {SliceBegin(spec.rows, rank, ranks), SliceSize(spec.rows, rank, ranks)};
    }
  }

  int64_t size() const override { return keyed_ ? std::ssize(keys_) : rows_.count; }
  int64_t Find(uint64_t id) const override {
    static_assert(kNoSuchKey == kNoPlace);
    return keyed_ ? FindSortedKey(keys_, id) : rows_.Find(id);
  }

  // Each item is a bag of one id.
  absl::Status Load(Stream& stream, std::span<const int64_t> places, const Matrix& into) override {
    std::vector<int64_t> ids(places.size());
    std::ranges::transform(places, ids.begin(), [&](int64_t place) {
      return keyed_ ? static_cast<int64_t>(keys_[place]) : rows_.first + place;
    });
    std::vector<int64_t> rows(ids.size());
    tables_.FindRows(table_, ids, rows.data());
    std::vector<int32_t> offsets(ids.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    const std::vector<PackedFeature> feature = {tables_.Describe(table_)};
    SHOAL_RETURN_IF_ERROR(UploadScratch(device_, stream, feature, device_feature_));
    SHOAL_RETURN_IF_ERROR(UploadScratch(device_, stream, offsets, device_offsets_));
    SHOAL_RETURN_IF_ERROR(UploadScratch(device_, stream, rows, device_rows_));
    stream.Launch(PackedLookup{.features = device_feature_.data(),
                               .feature_count = 1,
                               .max_dim = feature.front().dim,
                               .samples = static_cast<int32_t>(ids.size()),
                               .offsets = device_offsets_.data(),
                               .ids = device_rows_.data(),
                               .vectors = into});
    return absl::OkStatus();
  }

 private:
  Device& device_;
  const ServedTables& tables_;
  int table_;
  bool keyed_;
  std::vector<uint64_t> keys_;
  IdRange rows_;
  Buffer<PackedFeature> device_feature_;
  Buffer<int32_t> device_offsets_;
  Buffer<int64_t> device_rows_;
};

}  // namespace

std::unique_ptr<ItemShare> ItemsOfExport(Cluster& cluster, const ServedTables& tables,
                                         const Config& config, int table) {
  return std::make_unique<PackedItems>(cluster, tables, config.tables[table], table);
}

}  // namespace shoal
