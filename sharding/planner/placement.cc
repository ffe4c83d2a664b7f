#include "sharding/planner/placement.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <set>

#include "sharding/row_cache.h"
#include "sharding/table_shard.h"

namespace shoal {
namespace {

// Of the free device memory, the shares that whole tables may take before the caches get the rest.
constexpr double kResidentShares[] = {0.95, 0.8, 0.6, 0.4, 0.2, 0.05, 0};
// What a cache leaves free: for batches above the sample's size, and for saving and loading.
constexpr double kSpareShareOfRoom = 0.01;
constexpr double kSpareShareOfInput = 0.25;
constexpr double kSpareGpuBytes = 128e6;

// A cache whose size is left to the planner.
struct OpenCache {
  Shard* shard;
  double slot_bytes;
  double distinct_rows;

  // Enough for the rows of so many batches.
  int64_t Rows(double batches) const {
    return static_cast<int64_t>(
        std::clamp(batches * distinct_rows, 1.0, static_cast<double>(shard->rows)));
  }
};

double BatchesThatFit(std::span<const OpenCache> caches, double bytes) {
  double low = 1e-12;
  double high = kMaxRows;
  for (int round = 0; round < 40; ++round) {
    const double middle = std::sqrt(low * high);
    double needed = 0;
    for (const OpenCache& cache : caches) {
      needed += static_cast<double>(cache.Rows(middle) - 1) * cache.slot_bytes;
    }
    (needed <= bytes ? low : high) = middle;
  }
  return low;
}

// Shares out what each rank has left, in proportion to the rows that a step asks of each cache.
void GrowCaches(const CostModel& model, Plan& plan) {
  const Workload& workload = model.workload();
  std::vector<std::vector<OpenCache>> by_rank(model.machine().size());
  for (TablePlan& table : plan.tables) {
    const int index = table.shards[0].table;
    const TableSpec& spec = workload.tables[index];
    if (table.shards[0].placement != Placement::kCached || spec.cache_fraction > 0) continue;
    const auto traffic = workload.samples[index].Estimate(table.shards, workload.batch);
    for (size_t i = 0; i < table.shards.size(); ++i) {
      Shard& shard = table.shards[i];
      const OpenCache cache = {&shard, RowBytes(spec, shard) + RowCache::kBytesPerSlot,
                               std::max(1.0, traffic[i].distinct_rows)};
      for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
        if (table.sharding == Sharding::kReplicated || rank == shard.rank)
          by_rank[rank].push_back(cache);
      }
    }
  }
  if (std::ranges::all_of(by_rank, &std::vector<OpenCache>::empty)) return;

  const Loads loads = model.LoadsOf(plan);
  for (const auto& caches : by_rank) {
    for (const OpenCache& cache : caches) cache.shard->cache_rows = cache.shard->rows;
  }
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const RankMemory memory = model.MemoryOf(loads.everywhere, loads.by_rank[rank]);
    const bool gpu = model.machine().hardware.gpu;
    const double room =
        gpu ? model.Room(rank) : std::min(model.Room(rank), model.HostRoom(rank) - memory.host);
    const double spare =
        kSpareShareOfRoom * room + kSpareShareOfInput * memory.input + (gpu ? kSpareGpuBytes : 0);
    const double batches = BatchesThatFit(by_rank[rank], room - memory.total() - spare);
    for (const OpenCache& cache : by_rank[rank]) {  // A replica's is what fits every rank.
      cache.shard->cache_rows = std::min(cache.shard->cache_rows, cache.Rows(batches));
    }
  }
}

// Those with Placement::kAuto. First come the ones that save the most bus time per byte.
std::vector<int> ByWorth(const Workload& workload) {
  std::vector<int> tables;
  std::vector<double> worth(workload.tables.size());
  for (const Shard& whole : WholeShards(workload.tables)) {
    const TableSpec& table = workload.tables[whole.table];
    if (table.placement != Placement::kAuto) continue;
    tables.push_back(whole.table);
    const TableTraffic traffic =
        workload.samples[whole.table].Estimate({&whole, 1}, workload.batch)[0];
    worth[whole.table] = (table.trainable ? 2 : 1) * std::max(1.0, traffic.distinct_rows) /
                         static_cast<double>(table.rows);
  }
  std::ranges::stable_sort(tables, std::greater(), [&](int table) { return worth[table]; });
  return tables;
}

// What the ranks have for tables with Placement::kAuto, roughly.
double FreeBytes(const CostModel& model, const Plan& plan) {
  const Loads loads = model.LoadsOf(plan);
  double free = 0;
  for (int rank = 0; rank < model.machine().size(); ++rank) {
    free += model.Room(rank) - model.MemoryOf(loads.everywhere, loads.by_rank[rank]).total();
  }
  for (const TableSpec& table : model.workload().tables) {
    if (table.placement == Placement::kAuto) free += TableBytes(table);
  }
  return free;
}

// The tables of `order` that find no room in `bytes`.
std::vector<int> LeftOut(const Workload& workload, std::span<const int> order, double bytes) {
  std::vector<int> tables;
  for (const int table : order) {
    const double size = TableBytes(workload.tables[table]);
    if (size <= bytes) {
      bytes -= size;
    } else {
      tables.push_back(table);
    }
  }
  return tables;
}

// The fastest plan in which some tables with Placement::kAuto get `placement`, if any fits.
std::optional<Plan> MoveSomeOut(const CostModel& model, double free_bytes, Placement placement) {
  const std::vector<int> order = ByWorth(model.workload());
  Workload workload = model.workload();
  const auto move_out = [&](std::span<const int> tables) {
    for (const int table : order) workload.tables[table].placement = Placement::kAuto;
    for (const int table : tables) {
      TableSpec& spec = workload.tables[table];
      const bool can_be_cached = spec.rows <= CachePool::kMostRows;
      spec.placement = can_be_cached ? placement : Placement::kHost;
    }
    return CostModel(workload, model.machine());
  };
  std::set<std::vector<int>> tried = {{}};
  std::vector<int> best;
  double fastest = HUGE_VAL;
  for (const double share : kResidentShares) {
    const std::vector<int> tables = LeftOut(workload, order, share * free_bytes);
    if (!tried.insert(tables).second) continue;
    const CostModel trial = move_out(tables);
    Found found = SearchPlainly(trial);
    if (!found.fits) continue;
    GrowCaches(trial, found.plan);
    const Loads loads = trial.LoadsOf(found.plan);
    // Hidden in the step, bus time would not tell two plans apart.
    double seconds = trial.StepOf(loads).total();
    for (const RankLoad& load : loads.by_rank) seconds += 0.1 * load.fetch / model.machine().size();
    if (seconds >= fastest) continue;
    fastest = seconds;
    best = tables;
  }
  if (best.empty()) return std::nullopt;
  return Search(move_out(best)).plan;
}

}  // namespace

Found SearchWithPlacement(const CostModel& model) {
  Found found = Search(model);
  for (const Placement placement : {Placement::kCached, Placement::kHost}) {
    if (found.fits) break;
    std::optional<Plan> plan = MoveSomeOut(model, FreeBytes(model, found.plan), placement);
    if (plan) found = {*std::move(plan), true};
  }
  if (found.fits) GrowCaches(model, found.plan);
  return found;
}

}  // namespace shoal
