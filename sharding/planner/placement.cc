// Chooses which tables stay on the device, and how large the caches of the others are.
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "sharding/cache/row_cache.h"
#include "sharding/planner/cost/cost_model.h"
#include "sharding/planner/search.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// The shares of the free device memory that whole tables may take before the caches get the rest.
constexpr double kResidentShares[] = {0.95, 0.8, 0.6, 0.4, 0.2, 0.05, 0};
// What a cache leaves free, since a batch that finds no memory ends the run: room for this many
// times the sample's ids, and for more where that costs the cache little.
constexpr double kLeastIdGrowth = 1.25;
constexpr double kMostIdGrowth = 4;
constexpr double kCheapShare = 0.1;
constexpr double kSpareGpuBytes = 128e6;  // For the scratch of sorts and saves.
// A cache must save this share of its table's time on the bus. The model cannot tell a smaller gain
// from a loss, and other caches can use the memory.
constexpr double kLeastCacheGain = 0.1;

// The caches of a rank whose sizes are left to the planner. Each has one row so far.
struct OpenCaches {
  std::vector<Shard*> shards;
  std::vector<double> slot_bytes;
  std::vector<Claim> claims;  // In bytes.

  void Add(const TableSpec& table, Shard& shard, const TableTraffic& traffic) {
    const double bytes = RowBytes(table, shard) + RowCache::kBytesPerSlot;
    shards.push_back(&shard);
    slot_bytes.push_back(bytes);
    claims.push_back(
        {bytes * std::max(1.0, traffic.distinct_rows), bytes * static_cast<double>(shard.rows)});
  }
};

// Shares out what each rank has left, in proportion to the rows that a step asks of each cache.
void GrowCaches(const CostModel& model, Plan& plan) {
  const Workload& workload = model.workload();
  std::vector<OpenCaches> by_rank(model.machine().size());
  for (TablePlan& table : plan.tables) {
    const int index = table.shards[0].table;
    const TableSpec& spec = workload.tables[index];
    if (table.shards[0].placement != Placement::kCached || spec.cache_fraction > 0) continue;
    const auto traffic = workload.samples[index].Estimate(table.shards, workload.batch);
    for (size_t i = 0; i < table.shards.size(); ++i) {
      Shard& shard = table.shards[i];
      if (table.sharding == Sharding::kReplicated) {
        for (OpenCaches& caches : by_rank) caches.Add(spec, shard, traffic[i]);
      } else {
        by_rank[shard.rank].Add(spec, shard, traffic[i]);
      }
    }
  }
  if (std::ranges::all_of(by_rank, [](const OpenCaches& caches) { return caches.shards.empty(); }))
    return;

  const Loads loads = model.LoadsOf(plan);
  for (const auto& caches : by_rank) {
    for (Shard* shard : caches.shards) shard->cache_rows = shard->rows;
  }
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const RankMemory memory = model.MemoryOf(rank, loads.everywhere, loads.by_rank[rank]);
    const bool gpu = model.machine().hardware.gpu;
    const double room =
        gpu ? model.Room(rank) : std::min(model.Room(rank), model.HostRoom(rank) - memory.host);
    const double free = room - memory.total() - (gpu ? kSpareGpuBytes : 0);
    const auto to_grow = [&](double times) {
      return (times * std::max(1.0, workload.evaluation_ids) - 1) * memory.input;
    };
    const double spare =
        std::clamp(kCheapShare * free, to_grow(kLeastIdGrowth), to_grow(kMostIdGrowth));
    const auto& [shards, slot_bytes, claims] = by_rank[rank];
    const std::vector<double> bytes = ShareOut(free - spare, claims);
    for (size_t i = 0; i < shards.size(); ++i) {  // A replica's is what fits every rank.
      const int64_t rows = 1 + static_cast<int64_t>(bytes[i] / slot_bytes[i]);
      shards[i]->cache_rows = std::min(shards[i]->cache_rows, rows);
    }
  }
}

TablePlan WithoutCache(TablePlan table) {
  for (Shard& shard : table.shards) {
    shard.placement = Placement::kHost;
    shard.cache_rows = 0;
  }
  return table;
}

// The tables with Placement::kAuto whose caches do not pay, from the worst on.
std::vector<int> PoorCaches(const CostModel& model, const Plan& plan) {
  const auto total_load = [&](const TablePlan& table) {
    Cut cut = model.Price(table);
    for (const RankLoad& load : cut.loads) cut.everywhere.Add(load);
    return cut.everywhere;
  };
  std::vector<int> poor;
  std::vector<double> gains(plan.tables.size());
  for (int i = 0; i < std::ssize(plan.tables); ++i) {
    if (model.workload().tables[i].placement != Placement::kAuto) continue;
    if (plan.tables[i].placement() != Placement::kCached) continue;
    const RankLoad host = total_load(WithoutCache(plan.tables[i]));
    if (host.bus == 0) continue;  // Without sampled ids, nothing speaks against the cache.
    gains[i] = (model.Busy(0, host) - model.Busy(0, total_load(plan.tables[i]))) / host.bus;
    if (gains[i] < kLeastCacheGain) poor.push_back(i);
  }
  std::ranges::stable_sort(poor, {}, [&](int table) { return gains[table]; });
  return poor;
}

// Grows the caches, and drops those that do not pay. Only the worse half goes at a time, since its
// memory may make the others large enough.
Plan WithCachesThatPay(const CostModel& model, Plan plan) {
  while (true) {
    Plan grown = plan;
    GrowCaches(model, grown);
    std::vector<int> poor = PoorCaches(model, grown);
    poor.resize((poor.size() + 1) / 2);
    for (const int table : poor) plan.tables[table] = WithoutCache(plan.tables[table]);
    if (poor.empty() || !Fits(model, plan)) return grown;
  }
}

// The tables with Placement::kAuto. First come those that save the most bus time per byte.
std::vector<int> ByWorth(const Workload& workload) {
  std::vector<int> tables;
  std::vector<double> worth(workload.tables.size());
  for (const Shard& whole : WholeShards(workload.tables)) {
    const TableSpec& table = workload.tables[whole.table];
    if (table.placement != Placement::kAuto) continue;
    tables.push_back(whole.table);
    const TableTraffic traffic = workload.samples[whole.table].EstimateOne(whole, workload.batch);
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
    free += model.Room(rank) - model.MemoryOf(rank, loads.everywhere, loads.by_rank[rank]).total();
  }
  for (const TableSpec& table : model.workload().tables) {
    if (table.placement == Placement::kAuto) free += BytesWithIndex(table);
  }
  return free;
}

// The tables of `order` that find no room in `bytes`.
std::vector<int> LeftOut(const Workload& workload, std::span<const int> order, double bytes) {
  std::vector<int> tables;
  for (const int table : order) {
    const double size = BytesWithIndex(workload.tables[table]);
    if (size <= bytes) {
      bytes -= size;
    } else {
      tables.push_back(table);
    }
  }
  return tables;
}

double RoomInAll(const CostModel& model, int rank) {
  return model.HostRoom(rank) + (model.machine().hardware.gpu ? model.Room(rank) : 0);
}

// Whether the devices and the hosts together might hold the tables.
bool HostsMayHelp(const CostModel& model) {
  double room = 0;
  for (int rank = 0; rank < model.machine().size(); ++rank) room += RoomInAll(model, rank);
  bool any_open = false;
  for (const TableSpec& table : model.workload().tables) {
    room -= BytesWithIndex(table);
    any_open |= table.placement == Placement::kAuto;
  }
  return any_open && room > 0;
}

// The fastest plan in which some tables with Placement::kAuto get `placement`, if any fits.
std::optional<Plan> MoveSomeOut(const CostModel& model, double free_bytes, Placement placement) {
  const std::vector<int> order = ByWorth(model.workload());
  Workload workload = model.workload();
  const auto move_out = [&](std::span<const int> tables) {
    double left = free_bytes;
    for (const int table : order) {
      workload.tables[table].placement = Placement::kAuto;
      left -= BytesWithIndex(workload.tables[table]);
    }
    for (const int table : tables) left += BytesWithIndex(workload.tables[table]);
    for (const int table : tables) {
      TableSpec& spec = workload.tables[table];
      // One key index that is too large must not cost the other tables their caches.
      const double indexes =
          spec.keyed ? IndexBytes(spec) + static_cast<double>(spec.rows) * RowCache::kBytesPerRow
                     : 0;
      const bool can_be_cached =
          spec.rows <= CachePool::kMostRows && (!spec.keyed || indexes <= left);
      if (can_be_cached) left -= indexes;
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
    const Found found = SearchPlainly(trial);
    if (!found.fits) continue;
    const Loads loads = trial.LoadsOf(WithCachesThatPay(model, found.plan));
    // Hidden in the step, bus time would not tell two plans apart.
    double seconds = trial.StepOf(loads).total();
    for (const RankLoad& load : loads.by_rank) seconds += 0.1 * load.fetch / model.machine().size();
    if (seconds >= fastest) continue;
    fastest = seconds;
    best = tables;
  }
  if (best.empty()) return std::nullopt;
  return WithCachesThatPay(model, Search(move_out(best)).plan);
}

// The plan that `placement: host` would give the tables with Placement::kAuto, if it fits.
std::optional<Plan> MoveAllOut(const CostModel& model) {
  Workload workload = model.workload();
  for (TableSpec& table : workload.tables) {
    if (table.placement == Placement::kAuto) table.placement = Placement::kHost;
  }
  Found found = SearchWithPlacement(CostModel(workload, model.machine()));
  if (!found.fits) return std::nullopt;
  return std::move(found.plan);
}

// A shard's neighbours on its rank decide how a GPU aligns it, and so the order of some sums. So
// that a placement changes no bit, the shards go where they would with all tables on the device.
Found SearchAsIfResident(const CostModel& model) {
  const std::vector<TableSpec>& tables = model.workload().tables;
  if (std::ranges::none_of(tables, IsInHostMemory, &TableSpec::placement)) return Search(model);
  Workload resident = model.workload();
  for (TableSpec& table : resident.tables) table.placement = Placement::kDevice;
  Found found = Search(CostModel(resident, model.machine()));
  for (TablePlan& table : found.plan.tables) {
    for (Shard& shard : table.shards) PlaceShard(tables[shard.table], shard);
  }
  return found.fits && Fits(model, found.plan) ? found : Search(model);
}

}  // namespace

bool Fits(const CostModel& model, const Plan& plan) {
  const auto [everywhere, by_rank] = model.LoadsOf(plan);
  for (int rank = 0; rank < model.machine().size(); ++rank) {
    const double used = model.Used(rank, model.MemoryOf(rank, everywhere, by_rank[rank]));
    if (model.Excess(rank, used, model.CountsOf(everywhere, by_rank[rank])) > 0) return false;
  }
  return true;
}

Found SearchWithPlacement(const CostModel& model) {
  Found found = SearchAsIfResident(model);
  if (found.fits) GrowCaches(model, found.plan);
  if (found.fits || !HostsMayHelp(model)) return found;
  const double free_bytes = FreeBytes(model, found.plan);
  double fastest = HUGE_VAL;
  for (const std::optional<Plan>& plan :
       {MoveSomeOut(model, free_bytes, Placement::kCached),
        MoveSomeOut(model, free_bytes, Placement::kHost), MoveAllOut(model)}) {
    const double seconds = plan ? model.StepOf(model.LoadsOf(*plan)).total() : HUGE_VAL;
    if (seconds >= fastest) continue;
    fastest = seconds;
    found = {*plan, true};
  }
  return found;
}

bool FitsPlainly(const CostModel& model) {
  const Found found = SearchPlainly(model);
  if (found.fits || !HostsMayHelp(model)) return found.fits;
  Workload workload = model.workload();
  const double bytes = kResidentShares[1] * FreeBytes(model, found.plan);
  for (const int table : LeftOut(workload, ByWorth(workload), bytes)) {
    workload.tables[table].placement = Placement::kHost;
  }
  return SearchPlainly(CostModel(workload, model.machine())).fits;
}

double FewestRanks(const CostModel& model, int rank) {
  double on_devices = 0;
  double on_hosts = 0;
  double open = 0;
  for (const TableSpec& table : model.workload().tables) {
    on_hosts += BytesOnHost(table);
    (table.placement == Placement::kAuto ? open : on_devices) +=
        BytesWithIndex(table) - BytesOnHost(table);
  }
  return std::max({on_devices / model.Room(rank), on_hosts / model.HostRoom(rank),
                   (on_devices + on_hosts + open) / RoomInAll(model, rank)});
}

}  // namespace shoal
