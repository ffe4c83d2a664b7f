#include "sharding/planner/cost_model.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "kernels/row_groups.h"
#include "kernels/runtime/batch.h"
#include "kernels/stored_row.h"
#include "sharding/exchange/route.h"
#include "sharding/planner/share_out.h"
#include "sharding/row_cache.h"
#include "sharding/table_shard.h"

namespace shoal {
namespace {

constexpr double kHeadroom = 1.25;  // Of every buffer that grows with the ids.
constexpr double kPiecesPerId = 2.0 / kPieceSize;
// What LocalTables::Allocate takes, but for the pieces' sums.
constexpr double kBytesPerId = sizeof(TaggedSlot) + 2 * sizeof(uint64_t) + 2 * sizeof(int32_t) +
                               sizeof(Occurrence) + sizeof(Run) +
                               kPiecesPerId * (sizeof(Piece) + sizeof(int32_t));
constexpr double kBytesPerBag = sizeof(int32_t) + sizeof(LookupTask);
constexpr double kMostValues = std::numeric_limits<uint32_t>::max();
constexpr double kBlasWorkspaceBytes = 2 * (32 << 20);  // Two streams multiply.

// Bytes moved for an id: to check it, sort it in four passes and describe its run; and to reorder
// it for or after an exchange.
constexpr double kSortTraffic = 280;
constexpr double kRouteTraffic = 40;
constexpr double kCacheTraffic = 150;  // To find its slot.
// A narrower vector leaves lanes idle, and takes as long.
constexpr double kNarrowestColumns = 64;

// Launches that nothing hides.
constexpr double kPrepareLaunches = 4;
constexpr double kLookupLaunches = 1;
constexpr double kUpdateLaunches = 3;

double Bytes(DType type) { return static_cast<double>(SizeOf(type)); }

double IdBytes(const Shard& shard) {
  return shard.rows > std::numeric_limits<int32_t>::max() ? sizeof(int64_t) : sizeof(int32_t);
}

// What a BagBuffers takes.
double BagBytes(double bags, double ids, double id_bytes) {
  return bags * 2 * sizeof(int32_t) + kHeadroom * ids * id_bytes;
}

void AddSet(SetLoad& sum, const SetLoad& set) {
  sum.ids += set.ids;
  sum.bags += set.bags;
  sum.columns += set.columns;
  sum.widest = std::max(sum.widest, set.widest);
  sum.cached |= set.cached;
}

}  // namespace

void RankLoad::Add(const RankLoad& other) {
  AddSet(uncut, other.uncut);
  AddSet(by_row, other.by_row);
  table_bytes += other.table_bytes;
  host_bytes += other.host_bytes;
  message_bytes += other.message_bytes;
  id_bytes += other.id_bytes;
  start_bytes = std::max(start_bytes, other.start_bytes);
  prepare += other.prepare;
  lookup += other.lookup;
  update += other.update;
  copy += other.copy;
  fetch += other.fetch;
  longest = std::max(longest, other.longest);
  ids_received += other.ids_received;
  vectors_sent += other.vectors_sent;
  all_reduced += other.all_reduced;
}

CostModel::CostModel(const Workload& workload, const Machine& machine)
    : workload_(workload),
      machine_(machine),
      hardware_(machine.hardware),
      ranks_(machine.size()),
      batch_(static_cast<double>(workload.batch)),
      slice_(static_cast<double>(CeilDiv(workload.batch, machine.size()))),
      weight_bytes_(workload.id_weights ? sizeof(float) : 0),
      pooled_(Wire{.type = workload.wire}.pooled_type()),
      dense_(workload.dense(CeilDiv(workload.batch, machine.size()))),
      readers_(workload.tables.size()),
      cache_gain_(workload.tables.size(), 1) {
  PoolCaches();
  for (const FeatureSpec& feature : workload.features) {
    ++readers_[feature.table].features;
    readers_[feature.table].mean |= feature.pooling == Pooling::kMean;
  }
  double ids = 0;
  for (const Shard& whole : WholeShards(workload.tables)) {
    ids += workload.samples[whole.table].Estimate({&whole, 1}, workload.batch)[0].ids / ranks_;
  }
  const double bags = slice_ * static_cast<double>(workload.features.size());
  const double numbers = slice_ * (workload.numeric_columns + 2) * sizeof(float);
  const double uploaded = BagBytes(bags, ids, sizeof(int64_t) + weight_bytes_);
  const double as_read = numbers + uploaded - bags * sizeof(int32_t);
  host_bytes_ = workload.staged_batches * as_read;
  input_bytes_ = workload.resident_batches * as_read + workload.input_slots * numbers +
                 (ranks_ > 1 ? 1 : workload.input_slots) * uploaded;

  std::map<int, double> node_sizes;
  for (const RankBudget& rank : machine.ranks) ++node_sizes[rank.node];
  const Link& inside = hardware_.inside_node;
  const Link& between = hardware_.between_nodes;
  double ring_rate = inside.rate;
  for (const RankBudget& rank : machine.ranks) {
    const auto device = static_cast<double>(rank.device.bytes);
    const double host = static_cast<double>(rank.host.bytes) - host_bytes_;
    room_.push_back(std::max(1.0, hardware_.gpu ? device : std::min(device, host)));
    host_room_.push_back(std::max(1.0, host));
    // Both kinds of link work at once. A ring leaves a node through all of its ranks' ports.
    const double near = node_sizes[rank.node];
    exchange_cost_.push_back(std::max((near - 1) / inside.rate, (ranks_ - near) / between.rate) /
                             ranks_);
    mean_exchange_cost_ += exchange_cost_.back() / ranks_;
    if (near < ranks_) ring_rate = std::min(ring_rate, near * between.rate);
  }
  all_reduce_cost_ = 2 * (ranks_ - 1) / ranks_ / ring_rate;
  if (ranks_ > 1) latency_ = node_sizes.size() > 1 ? between.latency : inside.latency;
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
          workload_.samples[whole.table].Estimate({&whole, 1}, workload_.batch)[0];
      slots += static_cast<double>(whole.cache_rows);
      claims.push_back({std::max(1.0, traffic.distinct_rows), static_cast<double>(whole.rows)});
    }
    const std::vector<double> shares = ShareOut(slots, claims);
    for (size_t i = 0; i < members.size(); ++i) {
      cache_gain_[members[i].table] = shares[i] / static_cast<double>(members[i].cache_rows);
    }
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
  RankLoad load = {
      .uncut = {.ids = ids, .bags = bags},
      .table_bytes = rows * RowBytes(table, shard),
      .id_bytes = workload_.input_slots * (kHeadroom * ids * kBytesPerId + bags * kBytesPerBag)};
  if (table.dtype != DType::kFp32) {
    load.start_bytes =
        std::min<double>(kValuesPerCopy, rows * shard.cols) * (sizeof(float) + Bytes(table.dtype));
  }

  const double columns = std::max<double>(shard.cols, kNarrowestColumns);
  const double cached = columns * sizeof(float) / hardware_.cache_rate;
  const double matrix = bags * columns * Bytes(vectors) / hardware_.memory_rate;
  const double distinct = traffic.distinct_rows;
  load.lookup = distinct * shard.cols * Bytes(table.dtype) / hardware_.memory_rate +
                (ids - distinct) * cached + matrix;
  load.prepare = ids * kSortTraffic / hardware_.memory_rate;
  if (IsInHostMemory(shard.placement)) PriceHostRows(shard, traffic, load);
  if (!table.trainable) return load;

  load.update += 2 * distinct * RowBytes(table, shard) / hardware_.row_rate + ids * cached +
                 traffic.filled_bags / bags * matrix;
  if (rule.per_occurrence) {
    load.longest = traffic.hottest_row * hardware_.chained * (1 + rule.row_states);
  } else {
    load.uncut.widest = static_cast<double>(RoundUp(shard.cols, 4));
  }
  return load;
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
  if (shard.placement == Placement::kHost) {
    load.lookup += traffic.ids * read;
    load.update += traffic.distinct_rows * swap;
    return;
  }
  load.uncut.cached = true;
  load.table_bytes = rows * RowCache::kBytesPerRow + slots * (row_bytes + RowCache::kBytesPerSlot);
  load.prepare += traffic.ids * kCacheTraffic / hardware_.memory_rate;
  // The batches in flight hold their slots, and a miss that finds none stays in host memory.
  const double used = std::min(rows, slots * cache_gain_[shard.table]);
  const double misses = traffic.Misses(used, rows);
  const double fetched = std::min(misses, used / workload_.input_slots);
  load.fetch = fetched * std::max(read, swap);
  load.lookup += (misses - fetched) * read;
  load.update += (misses - fetched) * swap;
}

RankLoad CostModel::PriceReplica(const Shard& shard) const {
  const TableSpec& table = workload_.tables[shard.table];
  const TableSample& sample = workload_.samples[shard.table];
  const TableTraffic traffic = sample.Estimate({&shard, 1}, static_cast<int64_t>(slice_))[0];
  RankLoad load = PriceRows(shard, traffic, slice_, workload_.activations);
  load.id_bytes += workload_.input_slots *
                   BagBytes(load.uncut.bags, traffic.ids, IdBytes(shard) + weight_bytes_);
  load.lookup += std::exchange(load.fetch, 0);  // A replica's cache does not look ahead.
  if (!table.trainable) return load;

  const auto rows = static_cast<double>(shard.rows);
  const double listing = rows * (sizeof(Occurrence) + sizeof(Run));
  load.all_reduced = rows * (table.dim + table.column_blocks) * sizeof(float);
  load.message_bytes = load.all_reduced + listing;
  // The gradient is cleared and its rows are listed; then every rank updates those of the whole
  // batch.
  const double updated = sample.Estimate({&shard, 1}, workload_.batch)[0].distinct_rows / rows;
  load.update +=
      (load.all_reduced + 2 * listing) / hardware_.memory_rate +
      updated * (2 * rows * RowBytes(table, shard) + load.all_reduced) / hardware_.row_rate;
  return load;
}

void CostModel::PriceExchange(const Shard& shard, const TableTraffic& traffic, Sharding sharding,
                              RankLoad& own, RankLoad& everywhere) const {
  const Readers& readers = readers_[shard.table];
  const bool by_row = sharding == Sharding::kRow;
  const double ids = traffic.ids;
  const double bags = own.uncut.bags;
  const double share = slice_ / batch_;
  const double slots = workload_.input_slots;

  // An owner holds the bags as they arrive, and in each slot; a sender, in the owners' order.
  const double id_bytes = IdBytes(shard) + (by_row && readers.mean ? sizeof(float) : weight_bytes_);
  const double buffer = BagBytes(bags, ids, id_bytes);
  own.ids_received = bags * sizeof(int32_t) + ids * id_bytes;
  own.id_bytes += (slots + 1) * buffer;
  everywhere.id_bytes += share * buffer;
  const double routing = (ids + bags) * kRouteTraffic / hardware_.memory_rate;
  own.prepare += routing;
  everywhere.prepare += share * routing;

  const double vector = shard.cols * Bytes(workload_.wire);
  own.uncut.columns = readers.features * shard.cols;
  own.vectors_sent = (by_row ? traffic.filled_bags : bags) * vector;
  everywhere.message_bytes += share * bags * vector;
  everywhere.copy += share * 2 * own.vectors_sent / hardware_.memory_rate;
  if (by_row || pooled_ != workload_.wire) {
    own.message_bytes = bags * vector;
    own.copy = 2 * own.vectors_sent / hardware_.memory_rate;
  }
  if (!by_row) return;

  // Senders first pick the bags and bucketize them. Both sides note where each partial sum lies.
  const double places = (slots + 1) * bags * sizeof(int32_t);
  const double picked =
      BagBytes(shard.first_row == 0 ? bags : 0, ids, sizeof(int64_t) + weight_bytes_);
  own.id_bytes += places;
  everywhere.id_bytes += share * (picked + buffer + places);
  everywhere.prepare += share * 2 * routing;
  std::swap(own.uncut, own.by_row);
}

Cut CostModel::Price(TablePlan plan) const {
  Cut cut = {.plan = std::move(plan)};
  const std::vector<Shard>& shards = cut.plan.shards;
  if (ranks_ > 1 && cut.plan.sharding == Sharding::kReplicated) {
    cut.everywhere = PriceReplica(shards[0]);
    return cut;
  }
  const std::vector<TableTraffic> traffic =
      workload_.samples[shards[0].table].Estimate(shards, workload_.batch);
  cut.shards.reserve(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    RankLoad& own = cut.shards.emplace_back(
        PriceRows(shards[i], traffic[i], batch_, ranks_ > 1 ? pooled_ : workload_.activations));
    if (ranks_ > 1) PriceExchange(shards[i], traffic[i], cut.plan.sharding, own, cut.everywhere);
  }
  return cut;
}

Loads CostModel::LoadsOf(const Plan& plan) const {
  Loads loads = {.by_rank = std::vector<RankLoad>(machine_.size())};
  for (const TablePlan& table : plan.tables) {
    const Cut cut = Price(table);
    loads.everywhere.Add(cut.everywhere);
    for (size_t i = 0; i < cut.shards.size(); ++i) {
      loads.by_rank[table.shards[i].rank].Add(cut.shards[i]);
    }
  }
  return loads;
}

// Vectors and their gradient.
double CostModel::MatrixBytes(const SetLoad& set) const {
  const int64_t columns = PaddedWidth(static_cast<int64_t>(set.columns));
  return 2 * batch_ * static_cast<double>(columns) * Bytes(pooled_);
}

RankMemory CostModel::MemoryOf(const RankLoad& everywhere, const RankLoad& own) const {
  double set_bytes = 0;
  for (const SetLoad* set : {&everywhere.uncut, &own.uncut, &own.by_row}) {
    set_bytes += set->ids *
                 (kPiecesPerId * sizeof(float) * set->widest + (set->cached ? sizeof(RowSwap) : 0));
  }
  const double input = input_bytes_ + everywhere.id_bytes + own.id_bytes +
                       workload_.input_slots * kHeadroom * set_bytes;
  const double start = std::max(everywhere.start_bytes, own.start_bytes) - everywhere.message_bytes;
  return {.tables = everywhere.table_bytes + own.table_bytes,
          .dense = dense_.bytes + (hardware_.gpu ? kBlasWorkspaceBytes : 0),
          .vectors = everywhere.message_bytes + own.message_bytes + MatrixBytes(own.uncut) +
                     MatrixBytes(own.by_row),
          .input = std::max(input, start),
          .start = std::max(0.0, start - input),
          .host = everywhere.host_bytes + own.host_bytes};
}

double CostModel::Used(int rank, const RankMemory& memory) const {
  if (memory.host == 0) return memory.total();
  return std::max(memory.total(), HostUsed(memory) / host_room_[rank] * room_[rank]);
}

RankCounts CostModel::CountsOf(const RankLoad& everywhere, const RankLoad& own) const {
  const bool pools_in_place = ranks_ == 1 || everywhere.uncut.bags > 0;
  return {.ids = std::max({everywhere.uncut.ids, own.uncut.ids, own.by_row.ids}),
          .bags = std::max({everywhere.uncut.bags, own.uncut.bags, own.by_row.bags}),
          .vector_values = std::max(batch_ * std::max(own.uncut.columns, own.by_row.columns),
                                    pools_in_place ? slice_ * dense_.input_width : 0),
          .replica_values = everywhere.all_reduced / sizeof(float)};
}

double RankCounts::Fill() const {
  return std::max(std::max(ids, bags) / kMaxIdsPerBatch,
                  std::max(vector_values, replica_values) / kMostValues);
}

double CostModel::Excess(int rank, double bytes, const RankCounts& counts) const {
  return std::max(0.0, bytes / room_[rank] - 1) + std::max(0.0, counts.Fill() - 1);
}

double CostModel::Busy(const RankLoad& load) const {
  return load.prepare + load.lookup + std::max(load.update, load.longest) + 2 * load.copy +
         load.fetch + (load.ids_received + 2 * load.vectors_sent) * mean_exchange_cost_ +
         load.all_reduced * all_reduce_cost_;
}

double CostModel::Seconds(const Work& work) const {
  const bool narrow = workload_.activations == DType::kBf16;
  return work.flops / (narrow ? hardware_.bf16_flops : hardware_.fp32_flops) +
         work.fp8_flops / hardware_.fp8_flops + work.bytes / hardware_.memory_rate +
         work.launches * hardware_.launch;
}

// Kernels on one device gain little from running side by side, so their times add up. Only a link
// works in their shadow. Each exchange waits for the slowest rank.
StepTime CostModel::StepOf(const Loads& loads) const {
  RankLoad most;
  double ids = 0;
  double vectors = 0;
  for (size_t rank = 0; rank < loads.by_rank.size(); ++rank) {
    const RankLoad& own = loads.by_rank[rank];
    most.prepare = std::max(most.prepare, own.prepare);
    most.lookup = std::max(most.lookup, own.lookup + own.copy);
    most.update = std::max({most.update, own.update + own.copy, own.longest});
    most.fetch = std::max(most.fetch, own.fetch);
    most.uncut.bags = std::max(most.uncut.bags, own.uncut.bags);
    most.by_row.bags = std::max(most.by_row.bags, own.by_row.bags);
    ids = std::max(ids, own.ids_received * exchange_cost_[rank]);
    vectors = std::max(vectors, own.vectors_sent * exchange_cost_[rank]);
  }
  const RankLoad& all = loads.everywhere;
  const int owned_sets = (most.uncut.bags > 0 ? 1 : 0) + (most.by_row.bags > 0 ? 1 : 0);
  const double launches = hardware_.launch * (owned_sets + (all.uncut.bags > 0 ? 1 : 0));
  const double bottom = Seconds(dense_.bottom);
  const double top = Seconds(dense_.top);
  const double weights = Seconds(dense_.weights);
  const auto exposed = [&](double transfer, double beside) {
    return std::max(0.0, transfer - (hardware_.gpu ? beside : 0));
  };

  StepTime time = {.prepare = most.prepare + all.prepare + kPrepareLaunches * launches,
                   .lookup = most.lookup + all.lookup + kLookupLaunches * launches,
                   .dense = bottom + top + weights + Seconds(dense_.update),
                   .update = most.update + all.update + kUpdateLaunches * launches};
  time.fetch = exposed(most.fetch, time.total());
  if (ranks_ == 1) return time;
  if (owned_sets > 0) {
    vectors += latency_;
    const double copy = all.copy + owned_sets * hardware_.launch;
    time.id_exchange = exposed(ids + latency_, top);
    time.vector_exchange = copy + exposed(vectors, bottom + all.lookup);
    time.gradient_exchange = copy + exposed(vectors, weights);
  }
  // The replicas' sum follows the gradients on the links, and the dense layers' sum follows that.
  double sums = dense_.parameters * sizeof(float) * all_reduce_cost_ + latency_;
  if (all.all_reduced > 0) {
    sums +=
        exposed(all.all_reduced * all_reduce_cost_ + latency_, std::max(0.0, weights - vectors));
  }
  time.all_reduce = exposed(sums, most.update);
  return time;
}

}  // namespace shoal
