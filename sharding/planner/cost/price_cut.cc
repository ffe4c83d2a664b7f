// The part of CostModel that finds what one way to shard a table asks of its ranks.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "kernels/jagged/jagged.h"
#include "sharding/cache/row_cache.h"
#include "sharding/collectives/collectives.h"
#include "sharding/keyed/key_index.h"
#include "sharding/planner/cost/cost_model.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

// What LocalTables::Allocate takes, but for the pieces' sums.
constexpr double kBytesPerId = sizeof(TaggedAddress) + 2 * sizeof(uint64_t) + 2 * sizeof(int32_t) +
                               sizeof(Occurrence) + sizeof(Run) +
                               kPiecesPerId * (sizeof(Piece) + sizeof(int32_t));
constexpr double kBytesPerBag = sizeof(int32_t) + sizeof(LookupTask);

// Bytes moved for an id: to check it, sort it in four passes and describe its run; and to reorder
// it for or after an exchange.
constexpr double kSortTraffic = 280;
constexpr double kRouteTraffic = 40;
constexpr double kCacheTraffic = 150;  // Bytes moved for an id, to find its slot in the cache.
// A narrower vector leaves lanes idle, and takes as long.
constexpr double kNarrowestColumns = 64;

// Finding a key on the device takes as long as so many bytes of random rows.
constexpr double kFindKeyBytes = 128;
// In host memory it takes so many reads over the bus. Each takes as long as a row of the size that
// the bus was timed with, since the pages visited bound the bus, and not the bytes.
constexpr double kFindKeyBusReads = 2.5;
constexpr double kBusReadBytes = 512;

}  // namespace

// All ids travel in one type, so a keyed table widens those of the others.
double CostModel::IdBytes(const Shard& shard) const {
  const bool wide = has_keys_ || shard.rows > std::numeric_limits<int32_t>::max();
  return wide ? sizeof(int64_t) : sizeof(int32_t);
}

// Tables with rows of one size share their slots, so the busy ones take those of the others. The
// caches that the planner sizes are in that proportion already.
void CostModel::PoolCaches() {
  std::map<double, std::vector<Shard>> pools;
  for (const Shard& whole : WholeShards(workload_.tables)) {
    const TableSpec& table = workload_.tables[whole.table];
    if (whole.cache_rows > 0 && table.cache_fraction > 0)
      pools[RowBytes(table, whole)].push_back(whole);
  }
  for (const auto& [row_bytes, members] : pools) {
    double slots = 0;
    std::vector<Claim> claims;
    for (const Shard& whole : members) {
      const TableTraffic traffic =
          workload_.samples[whole.table].EstimateOne(whole, workload_.batch);
      slots += static_cast<double>(whole.cache_rows);
      claims.push_back({std::max(1.0, traffic.distinct_rows), static_cast<double>(whole.rows)});
    }
    const std::vector<double> shares = ShareOut(slots, claims);
    for (size_t i = 0; i < members.size(); ++i) {
      cache_gain_[members[i].table] = shares[i] / static_cast<double>(members[i].cache_rows);
    }
  }
}

// Each sender merges the repeats of its own slice. Every shard gets all negatives as ids.
std::vector<TableTraffic> CostModel::TrafficOf(std::span<const Shard> shards, double samples,
                                               double senders) const {
  const int index = shards[0].table;
  const TableSpec& table = workload_.tables[index];
  const auto batch = static_cast<int64_t>(samples);
  const bool merges = senders > 1 && RepeatsOf(table, Pooling::kNone) == Repeats::kMerged;
  std::vector<TableTraffic> traffic = workload_.samples[index].Estimate(shards, batch);
  for (const SequenceLoad& sequence : workload_.sequences) {
    if (sequence.table != index) continue;
    const std::vector<TableTraffic> all = sequence.sample.Estimate(shards, batch);
    const std::vector<TableTraffic> slice =
        merges ? sequence.sample.Estimate(shards, static_cast<int64_t>(slice_)) : all;
    for (size_t i = 0; i < shards.size(); ++i) {
      const double served =
          merges ? std::min(all[i].ids, slice[i].distinct_rows * samples / slice_) : all[i].ids;
      traffic[i].ids += served - all[i].ids;
      traffic[i].distinct_rows = std::min(traffic[i].distinct_rows, traffic[i].ids);
      traffic[i].filled_bags -= all[i].filled_bags;
      traffic[i].tokens += served;
      traffic[i].fetched += served;
    }
  }
  for (const NegativeLoad& negatives : workload_.negatives) {
    for (size_t i = 0; i < shards.size() && negatives.table == index; ++i) {
      const double unused = static_cast<double>(shards[i].rows) - traffic[i].distinct_rows;
      traffic[i].distinct_rows -=
          unused * std::expm1(-negatives.count / static_cast<double>(table.rows));
      traffic[i].ids += negatives.count;
      traffic[i].tokens += negatives.count;
    }
  }
  return traffic;
}

// What FetchedRows takes on every rank for the table's sequences. It has room for full ones.
void CostModel::PriceFetches(const TablePlan& plan, RankLoad& everywhere) const {
  const int index = plan.shards[0].table;
  const TableSpec& table = workload_.tables[index];
  const double sum_bytes = table.trainable ? sizeof(float) : 0;
  double message_columns = 0;
  for (const Shard& shard : plan.shards) {
    if (shard.first_row == 0) message_columns += static_cast<double>(PaddedWidth(shard.cols));
  }
  for (const SequenceLoad& sequence : workload_.sequences) {
    if (sequence.table != index) continue;
    const double room = slice_ * static_cast<double>(sequence.most_ids);
    everywhere.message_bytes +=
        room * (message_columns * Bytes(pooled_) + table.dim * Bytes(workload_.activations) +
                (table.dim + 1) * sum_bytes);
    everywhere.id_bytes += workload_.batches_in_flight * kHeadroom * room *
                           (kBytesPerId + sizeof(int32_t) + kPiecesPerId * table.dim * sum_bytes);
    const double tokens =
        sequence.sample.EstimateOne({.rows = table.rows}, static_cast<int64_t>(slice_)).ids;
    everywhere.id_bytes += workload_.resident_batches * tokens * kRoutedBytes;
    everywhere.prepare += tokens * kSortTraffic / hardware_.memory_rate;
    everywhere.copy += 2 * hardware_.launch +
                       tokens * table.dim * Bytes(workload_.activations) / hardware_.memory_rate;
  }
}

// The draw from a keyed table reads every record. Several ranks sum the vectors and their
// gradients.
void CostModel::PriceNegatives(Cut& cut) const {
  const std::vector<Shard>& shards = cut.plan.shards;
  const TableSpec& table = workload_.tables[shards[0].table];
  for (const NegativeLoad& negatives : workload_.negatives) {
    if (negatives.table != shards[0].table) continue;
    for (size_t i = 0; i < shards.size() && table.keyed; ++i) {
      const bool over_bus = hardware_.gpu && IndexIsInHostMemory(shards[i].placement);
      cut.loads[i].prepare += static_cast<double>(shards[i].rows) * sizeof(KeyRecord) /
                              (over_bus ? hardware_.bus_read_rate : hardware_.memory_rate);
      if (ranks_ > 1) cut.loads[i].ids_received += ranks_ * negatives.count * sizeof(uint64_t);
    }
    if (ranks_ == 1) continue;
    const double bytes =
        negatives.count * static_cast<double>(PaddedWidth(table.dim)) * sizeof(float);
    cut.everywhere.message_bytes += bytes;
    cut.everywhere.all_reduced += (table.trainable ? 2 : 1) * bytes;
  }
}

// Lookup and update for `samples` bags of each feature, wherever their vectors then go.
RankLoad CostModel::PriceRows(const Shard& shard, const TableTraffic& traffic, double samples,
                              DType vectors) const {
  const TableSpec& table = workload_.tables[shard.table];
  const RuleInfo& rule = RuleOf(table);
  const auto rows = static_cast<double>(shard.rows);
  const double ids = traffic.ids;
  const double bags = readers_[shard.table].features * samples;
  RankLoad load = {.direct = {.ids = ids, .bags = bags},
                   .table_bytes = rows * RowBytes(table, shard),
                   .id_bytes = workload_.batches_in_flight *
                               (kHeadroom * ids * kBytesPerId + bags * kBytesPerBag)};
  if (table.dtype != DType::kFp32) {
    load.start_bytes =
        std::min<double>(kValuesPerCopy, rows * shard.cols) * (sizeof(float) + Bytes(table.dtype));
  }

  const double columns = std::max<double>(shard.cols, kNarrowestColumns);
  const double cached = columns * sizeof(float) / hardware_.cache_rate;
  const double vector = columns * Bytes(vectors) / hardware_.memory_rate;
  const double matrix = (readers_[shard.table].pooled * samples + traffic.tokens) * vector;
  const double distinct = traffic.distinct_rows;
  load.lookup = distinct * shard.cols * Bytes(table.dtype) / hardware_.memory_rate +
                (ids - distinct) * cached + matrix;
  load.prepare = ids * kSortTraffic / hardware_.memory_rate;
  if (table.keyed) PriceKeys(shard, traffic, load);
  if (IsInHostMemory(shard.placement)) PriceHostRows(shard, traffic, load);
  if (!table.trainable) return load;

  load.update += 2 * distinct * RowBytes(table, shard) / hardware_.row_rate + ids * cached +
                 (traffic.filled_bags + traffic.tokens) * vector;
  if (rule.per_occurrence) {
    load.longest = traffic.hottest_row * hardware_.chained * (1 + rule.row_states);
  } else {
    load.direct.widest = static_cast<double>(RoundUp(shard.cols, 4));
  }
  return load;
}

void CostModel::PriceKeys(const Shard& shard, const TableTraffic& traffic, RankLoad& load) const {
  const TableSpec& table = workload_.tables[shard.table];
  const bool on_host = IndexIsInHostMemory(shard.placement);
  (on_host ? load.host_index_bytes : load.index_bytes) =
      static_cast<double>(shard.rows) * IndexBytesPerRow(table);
  // Only stochastic rounding keeps the key of each run.
  const double unused = table.dtype == DType::kFp32 ? sizeof(uint64_t) : 0;
  load.direct.key_scratch = KeyIndex::kBytesPerId - unused;
  load.prepare += traffic.ids * (on_host && hardware_.gpu
                                     ? kFindKeyBusReads * kBusReadBytes / hardware_.bus_read_rate
                                     : kFindKeyBytes / hardware_.row_rate);
}

void CostModel::PriceHostRows(const Shard& shard, const TableTraffic& traffic,
                              RankLoad& load) const {
  const TableSpec& table = workload_.tables[shard.table];
  const auto rows = static_cast<double>(shard.rows);
  const auto slots = static_cast<double>(shard.cache_rows);
  const double row_bytes = RowBytes(table, shard);
  const double read = shard.cols * Bytes(table.dtype) / hardware_.bus_read_rate;
  const double swap = table.trainable ? 2 * row_bytes / hardware_.bus_swap_rate : 0;
  load.host_bytes = std::exchange(load.table_bytes, 0);
  // Only a row's first id in a step waits for the bus; its repeats find it in the L2 cache.
  const auto use_in_place = [&](double distinct_rows) {
    load.lookup += distinct_rows * read;
    load.update += distinct_rows * swap;
    load.bus = distinct_rows * (read + swap);
  };
  if (shard.placement == Placement::kHost) return use_in_place(traffic.distinct_rows);
  load.direct.cached = true;
  load.table_bytes = rows * RowCache::kBytesPerRow + slots * (row_bytes + RowCache::kBytesPerSlot);
  load.prepare += traffic.ids * kCacheTraffic / hardware_.memory_rate;
  // The batches in flight hold their slots, and a miss that finds none stays in host memory. Each
  // such miss also undoes the gain of one fetch, which is fitted to the steps of caches that are
  // too small.
  const double used = std::min(rows, slots * cache_gain_[shard.table]);
  const double misses = traffic.Misses(used, rows);
  const double without_slot = std::max(0.0, misses - used / workload_.batches_in_flight);
  const double in_place = std::min(misses, 2 * without_slot);
  load.fetch = (misses - in_place) * std::max(read, swap);
  use_in_place(in_place);
}

RankLoad CostModel::PriceReplica(const Shard& shard) const {
  const TableSpec& table = workload_.tables[shard.table];
  const TableTraffic traffic = TrafficOf({&shard, 1}, slice_, 1)[0];
  RankLoad load = PriceRows(shard, traffic, slice_, workload_.activations);
  load.id_bytes += workload_.batches_in_flight *
                   BagBytes(load.direct.bags, traffic.ids, IdBytes(shard) + weight_bytes_);
  load.bus += load.fetch;
  load.lookup += std::exchange(load.fetch, 0);  // A replica's cache does not look ahead.
  if (!table.trainable) return load;

  const auto rows = static_cast<double>(shard.rows);
  const double listing = rows * (sizeof(Occurrence) + sizeof(Run));
  load.all_reduced = rows * (table.dim + table.column_blocks) * sizeof(float);
  load.message_bytes = load.all_reduced + listing;
  // The gradient is cleared and its rows are listed; then every rank updates those of the whole
  // batch.
  const double updated = TrafficOf({&shard, 1}, batch_, 1)[0].distinct_rows / rows;
  load.update +=
      (load.all_reduced + 2 * listing) / hardware_.memory_rate +
      updated * (2 * rows * RowBytes(table, shard) + load.all_reduced) / hardware_.row_rate;
  return load;
}

void CostModel::PriceIds(const Shard& shard, const TableTraffic& traffic, const TablePlan& plan,
                         RankLoad& own, RankLoad& everywhere) const {
  const bool by_row = CutsRows(plan.sharding);
  const double ids = traffic.ids;
  const double bags = own.direct.bags;
  const double share = slice_ / batch_;
  const double in_flight = workload_.batches_in_flight;

  // Both sides hold a message, and an owner also the bags of each batch in flight.
  const double id_bytes =
      IdBytes(shard) + (by_row && readers_[shard.table].mean ? sizeof(float) : weight_bytes_);
  const double buffer = BagBytes(bags, ids, id_bytes);
  const double message = kHeadroom * (bags * sizeof(int32_t) + ids * id_bytes);
  own.ids_received = bags * sizeof(int32_t) + ids * IdBytes(shard);
  own.id_bytes += in_flight * buffer + message;
  everywhere.id_bytes += share * message;
  const double routing = (ids + bags) * kRouteTraffic / hardware_.memory_rate;
  own.prepare += routing;
  everywhere.prepare += share * routing;
  if (!by_row) return;

  // Senders first pick the bags and bucketize them.
  const double picked =
      BagBytes(shard.first_row == 0 ? bags : 0, ids, sizeof(int64_t) + weight_bytes_);
  const double workspace =
      hardware_.gpu ? kHeadroom * ids * BlockBucketize::kWorkspaceBytesPerId : 0;
  everywhere.id_bytes += share * (picked + buffer + workspace);
  everywhere.prepare += share * 2 * routing;
  if (plan.node_sums) return;

  // Both sides note where each partial sum lies.
  const double places = (in_flight + 1) * bags * sizeof(int32_t);
  own.id_bytes += places;
  everywhere.id_bytes += share * places;
}

// The samples' ranks have room for `reserved` bytes of a whole batch's vectors, and read `filled`.
void CostModel::PriceArrival(double reserved, double filled, RankLoad& everywhere) const {
  everywhere.message_bytes += slice_ / batch_ * reserved;
  everywhere.copy += slice_ / batch_ * filled / hardware_.memory_rate;
}

// Completes the cut's last load, which is that of `shard`, and moves it to its set.
void CostModel::PriceVectors(const Shard& shard, const TableTraffic& traffic, Cut& cut) const {
  RankLoad& own = cut.loads.back();
  const bool sparse = CutsRows(cut.plan.sharding) && !cut.plan.node_sums;
  const int64_t bytes = shard.cols * SizeOf(workload_.wire);
  const auto vector = static_cast<double>(sparse ? RoundUp(bytes, kMessageAlignment) : bytes);
  const double reserved = readers_[shard.table].pooled * batch_ * vector;
  const double filled = sparse ? traffic.filled_bags * vector : reserved;
  own.direct.columns = readers_[shard.table].pooled * shard.cols;
  const auto padded = static_cast<double>(PaddedWidth(shard.cols));
  own.direct.token_values = traffic.tokens * padded;
  own.sparse_sums = traffic.fetched * padded * Bytes(pooled_);
  // A sample's rank copies a fetched row out of its message, and reads it again for its tokens.
  cut.everywhere.copy += slice_ / batch_ * 3 * own.sparse_sums / hardware_.memory_rate;
  if (sparse || pooled_ != workload_.wire) {
    own.message_bytes = reserved;
    own.copy = 2 * filled / hardware_.memory_rate;
  }
  if (shard.first_row == 0) {  // The samples' ranks write each column once.
    cut.everywhere.copy +=
        slice_ * own.direct.columns * Bytes(workload_.activations) / hardware_.memory_rate;
  }
  const Readers& readers = readers_[shard.table];
  WeightedSets& sets = cut.everywhere.weighted;
  (cut.relayed ? sets.relayed
   : sparse    ? sets.sparse
               : sets.direct) = readers.weighted || (readers.mean && CutsRows(cut.plan.sharding));
  if (cut.relayed) return std::swap(own.direct, own.relayed);
  PriceArrival(reserved, filled, cut.everywhere);
  if (!sparse) return;
  own.sparse_sums += filled;
  std::swap(own.direct, own.sparse);
}

// Every rank of a node with a shard is a relay, and each such node sends one vector for a bag.
void CostModel::PriceRelays(Cut& cut) const {
  const Topology& topology = links_.topology();
  const double columns = cut.loads[0].relayed.columns;
  std::map<int, std::vector<int>> owners;  // By node.
  for (const int rank : cut.ranks) owners[topology.node_of(rank)].push_back(rank);
  for (const auto& [node, ranks] : owners) {
    for (const int rank : topology.members(node)) {
      if (std::ranges::find(ranks, rank) == ranks.end()) cut.ranks.push_back(rank);
    }
    const double bytes = batch_ * columns * Bytes(workload_.wire);
    PriceArrival(bytes, bytes, cut.everywhere);
  }
  cut.loads.resize(cut.ranks.size());
  for (size_t i = 0; i < cut.ranks.size(); ++i) {
    const auto shards = static_cast<double>(owners[topology.node_of(cut.ranks[i])].size());
    cut.loads[i].gathered_columns = shards * columns;
    cut.loads[i].summed_columns = columns;
  }
}

Cut CostModel::Price(TablePlan plan) const {
  Cut cut = {.plan = std::move(plan)};
  const std::vector<Shard>& shards = cut.plan.shards;
  if (ranks_ > 1 && cut.plan.sharding == Sharding::kReplicated) {
    cut.everywhere = PriceReplica(shards[0]);
    PriceNegatives(cut);
    return cut;
  }
  cut.relayed = cut.plan.node_sums && links_.topology().has_two_levels();
  const std::vector<TableTraffic> traffic = TrafficOf(shards, batch_, ranks_);
  cut.loads.reserve(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    cut.ranks.push_back(shards[i].rank);
    cut.loads.push_back(
        PriceRows(shards[i], traffic[i], batch_, ranks_ > 1 ? pooled_ : workload_.activations));
    if (ranks_ == 1) continue;
    PriceIds(shards[i], traffic[i], cut.plan, cut.loads.back(), cut.everywhere);
    PriceVectors(shards[i], traffic[i], cut);
  }
  if (ranks_ > 1) PriceFetches(cut.plan, cut.everywhere);
  PriceNegatives(cut);
  if (cut.relayed) PriceRelays(cut);
  return cut;
}

}  // namespace shoal
