#include <vector>

#include "absl/strings/match.h"
#include "engine/c_api/tables/lookups.h"

namespace shoal {
namespace {

IdRule::Kind KindOfRule(IdMapping mapping) {
  if (mapping == IdMapping::kIndex) return IdRule::kIndex;
  if (mapping == IdMapping::kModulo) return IdRule::kModulo;
  return mapping == IdMapping::kHash ? IdRule::kHash : IdRule::kKey;
}

}  // namespace

absl::Status IdMapper::Build(const Config& config, const Plan& plan, Device& device,
                             Stream& stream) {
  std::vector<IdRule> rules;
  for (const IdColumn& column : config.data.spec.features) {
    const TablePlan& table = plan.tables[config.features[rules.size()].table];
    const auto shards = static_cast<int32_t>(CutsRows(table.sharding) ? table.shards.size() : 0);
    rules.push_back(
        {KindOfRule(column.mapping), column.rows, table.shards[0].rows, shards, buckets_});
    buckets_ += shards;
    changes_ids_ |= column.mapping != IdMapping::kIndex;
  }
  return rules_.Assign(device, stream, rules);
}

absl::StatusOr<MapIds> IdMapper::Map(Device& device, Stream& stream, const LentBatch& batch,
                                     int64_t* ids, float* weights) {
  const int64_t bags = rules_.size() * batch.vectors.rows;
  SHOAL_RETURN_IF_ERROR(offsets_.Reserve(device, bags + 1));
  stream.Launch(CompleteCumsum{batch.arrays.lengths, bags, offsets_.data()});
  const MapIds map = {
      .rules = rules_.data(),
      .features = static_cast<int32_t>(rules_.size()),
      .samples = static_cast<int32_t>(batch.vectors.rows),
      .input = {offsets_.data(), batch.arrays.ids, batch.arrays.type, batch.arrays.weights},
      .id_count = static_cast<int32_t>(batch.id_count),
      .output = {.ids = ids, .weights = weights}};
  stream.Launch(map);
  return map;
}

absl::Status WithIdAdvice(const absl::Status& fault) {
  if (!absl::StartsWith(fault.message(), "table '")) return fault;
  return BadInput(fault.message(), "; raise `rows`, or set `ids` to hash, modulo or key");
}

}  // namespace shoal
