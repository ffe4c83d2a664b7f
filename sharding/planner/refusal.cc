// Tells the user why a model does not fit, and what would help.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/runtime/host_device.h"
#include "kernels/runtime/units.h"
#include "sharding/planner/search.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// A remedy that saves a smaller share of the bytes is not worth a line.
constexpr double kWorthwhile = 0.02;

std::string Size(double bytes) {
  return bytes < 1e18 ? FormatBytes(std::llround(bytes)) : absl::StrFormat("%.1f EB", bytes / 1e18);
}

std::string ExactSize(double bytes) {
  return absl::StrFormat("%s (%.0f bytes)", Size(bytes), std::ceil(bytes));
}

template <typename Change>
double TotalBytes(const Workload& workload, const Change& change) {
  double bytes = 0;
  for (TableSpec table : workload.tables) {
    change(table);
    bytes += BytesWithIndex(table);
  }
  return bytes;
}

// The tables that a config names, so that a remedy can be to change them.
size_t CountOwnTables(const Workload& workload) { return workload.tables.size() - workload.twins; }

// The ranks in each node of a larger cluster. A lone node may grow, but no pin may rely on that.
int GrownNodeSize(const Workload& workload, const CostModel& model, int rank) {
  const Topology& topology = model.links().topology();
  const auto size = static_cast<int>(topology.members(topology.node_of(rank)).size());
  if (topology.nodes() > 1 ||
      std::ranges::count(workload.pins, ShardingPin(Sharding::kNodeRow)) > 0)
    return size;
  return model.machine().hardware.gpu ? std::max(size, kUsualGpusPerNode) : kMostPlannedRanks;
}

// Grows the cluster by ranks like `rank` until a plan fits, then looks back for fewer.
std::optional<int> RanksThatFit(const Workload& workload, const CostModel& model, int rank) {
  const int node_size = GrownNodeSize(workload, model, rank);
  const auto fits = [&](int ranks) {
    RankBudget budget = model.machine().ranks[rank];
    budget.device.bytes -= model.machine().link_bytes(ranks);
    Machine machine = {model.machine().hardware, std::vector(ranks, budget)};
    for (int i = 0; i < ranks; ++i) machine.ranks[i].node = i / node_size;
    return FitsPlainly(CostModel(workload, machine));
  };
  const double fewest = FewestRanks(CostModel(workload, model.machine()), rank);
  if (fewest >= kMostPlannedRanks) return std::nullopt;
  int too_few = std::max(model.machine().size(), static_cast<int>(fewest));
  int enough = too_few + 1;
  for (int step = std::max(1, too_few / 16); !fits(enough); step *= 3) {
    if (enough >= kMostPlannedRanks) return std::nullopt;
    too_few = std::exchange(enough, std::min(enough + step, kMostPlannedRanks));
  }
  while (enough - too_few > 1 + enough / 64) {
    const int middle = (too_few + enough) / 2;
    (fits(middle) ? enough : too_few) = middle;
  }
  return enough;
}

// The pinned table that takes the most of `rank`.
std::optional<int> LargestPinned(const CostModel& model, const Plan& plan, int rank) {
  std::optional<int> largest;
  double most = 0;
  for (int table = 0; table < std::ssize(plan.tables); ++table) {
    if (!model.workload().pins[table]) continue;
    const Cut cut = model.Price(plan.tables[table]);
    RankLoad load = cut.everywhere;
    for (size_t i = 0; i < cut.ranks.size(); ++i) {
      if (cut.ranks[i] == rank) load.Add(cut.loads[i]);
    }
    if (const double bytes = model.Used(rank, model.MemoryOf(rank, {}, load)); bytes > most) {
      most = bytes;
      largest = table;
    }
  }
  return largest;
}

void SuggestRanksAndPins(const CostModel& model, const Plan& plan, int rank,
                         std::vector<std::string>& remedies) {
  const Workload& workload = model.workload();
  const auto more_ranks = [&](int ranks) {
    return Cat("use ", ranks, " ranks, each with as much memory as rank ", rank, " has now");
  };
  const std::optional<int> ranks = RanksThatFit(workload, model, rank);
  if (ranks) remedies.push_back(more_ranks(*ranks));
  const std::optional<int> pinned = LargestPinned(model, plan, rank);
  if (!pinned) return;

  Workload freed = workload;
  const auto helps = [&](const std::string& unpin) {
    if (SearchWithPlacement(CostModel(freed, model.machine())).fits) {
      remedies.insert(remedies.begin(), Cat(unpin, ": then it fits"));
      return true;
    }
    const std::optional<int> unpinned = ranks ? std::nullopt : RanksThatFit(freed, model, rank);
    if (unpinned) remedies.push_back(Cat(unpin, ", and ", more_ranks(*unpinned)));
    return unpinned.has_value();
  };
  const size_t own = CountOwnTables(workload);
  for (size_t i = *pinned % own; i < freed.pins.size(); i += own) freed.pins[i].reset();
  const std::string& name = workload.tables[*pinned % own].name;
  if (helps(Cat("set the sharding of table '", name, "' to auto"))) return;
  if (std::ranges::none_of(freed.pins, [](ShardingPin pin) { return pin.has_value(); })) return;
  std::ranges::fill(freed.pins, std::nullopt);
  helps(Cat("set the sharding of all pinned tables, such as '", name, "', to auto"));
}

void SuggestPlacement(const CostModel& model, int rank, std::vector<std::string>& remedies) {
  Workload freed = model.workload();
  const auto pinned = std::ranges::find_if(freed.tables, [](const TableSpec& table) {
    return table.placement != Placement::kAuto || table.cache_fraction > 0;
  });
  if (pinned != freed.tables.end()) {
    for (TableSpec& table : freed.tables) {
      table.placement = Placement::kAuto;
      table.cache_fraction = 0;
    }
    if (SearchWithPlacement(CostModel(freed, model.machine())).fits) {
      remedies.insert(remedies.begin(),
                      Cat("leave placement and cache_fraction to the planner, for tables such as '",
                          pinned->name, "': then it fits"));
      return;
    }
  }
  // Whether host memory is what stands in the way.
  const double share = 1.1 * TotalBytes(freed, [](TableSpec&) {}) / model.machine().size() +
                       model.host_bytes() + (model.machine().hardware.gpu ? 0 : model.Room(rank));
  const Budget& host = model.machine().ranks[rank].host;
  if (share <= static_cast<double>(host.bytes) || share > 1e18) return;
  Machine larger = model.machine();
  for (RankBudget& budget : larger.ranks) budget.host.bytes = std::llround(share);
  if (FitsPlainly(CostModel(model.workload(), larger))) {
    remedies.push_back(Cat("give each rank ", Size(share),
                           " of host memory to keep tables in; it has ", FormatBytes(host.bytes),
                           ", from ", host.source));
  }
}

void SuggestSmallerTables(Workload workload, double needed, std::vector<std::string>& remedies) {
  workload.tables.resize(CountOwnTables(workload));
  const double bytes = TotalBytes(workload, [](TableSpec&) {});
  const auto suggest = [&](const char* remedy, const auto& change) {
    const double saved = bytes - TotalBytes(workload, change);
    if (saved > kWorthwhile * needed)
      remedies.push_back(Cat(remedy, ", which saves ", Size(saved)));
  };
  suggest("give the tables dtype bf16", [](TableSpec& table) {
    if (table.dtype == DType::kFp32) table.dtype = DType::kBf16;
  });
  suggest("give the tables dtype int8", [](TableSpec& table) { table.dtype = DType::kInt8; });
  suggest("use rowwise_adagrad, an optimizer with less state", [](TableSpec& table) {
    if (RuleOf(table).element_states > 0) table.optimizer.rule = SparseRule("rowwise_adagrad");
  });
  const TableSpec& largest = *std::ranges::max_element(workload.tables, {}, BytesWithIndex);
  if (bytes > kWorthwhile * needed) {
    remedies.push_back(Cat("lower the tables' rows or dim; the largest, '", largest.name,
                           "', takes ", Size(BytesWithIndex(largest))));
  }
}

const Budget& TightestBudget(const CostModel& model, int rank) {
  const RankBudget& budget = model.machine().ranks[rank];
  return model.Room(rank) < static_cast<double>(budget.device.bytes) ? budget.host : budget.device;
}

// A line for the first table that is pinned to one node, and that is larger than any.
std::string DescribeNodePins(const CostModel& model) {
  const Topology& topology = model.links().topology();
  for (size_t i = 0; i < model.workload().tables.size(); ++i) {
    if (model.workload().pins[i] != Sharding::kNodeRow) continue;
    const TableSpec& table = model.workload().tables[i];
    double most = 0;
    for (int node = 0; node < topology.nodes(); ++node) {
      double room = 0;
      for (const int rank : topology.members(node)) {
        room += IsInHostMemory(table.placement) ? model.HostRoom(rank) : model.Room(rank);
      }
      most = std::max(most, room);
    }
    const double bytes =
        IsInHostMemory(table.placement) ? BytesOnHost(table) : BytesWithIndex(table);
    if (bytes <= most) continue;
    return Cat("\n  no node can hold table '", table.name,
               "', whose sharding is node_row: it takes ", Size(bytes),
               ", and the largest node has ", Size(most));
  }
  return "";
}

std::string DescribeCounts(const RankCounts& counts) {
  if (RankCounts{.replica_values = counts.replica_values}.Fill() > 1) {
    return absl::StrFormat("its replicas' gradients have %.0f values, and the limit is 2^32",
                           counts.replica_values);
  }
  return absl::StrFormat(
      "it would pool %.0f ids in %.0f bags into %.0f values a step, and the limits are 2^30, 2^30 "
      "and 2^32",
      counts.ids, counts.bags, counts.vector_values);
}

}  // namespace

absl::Status CheckHostMemory(const CostModel& model) {
  for (const RankBudget& rank : model.machine().ranks) {
    const auto available = static_cast<double>(rank.host.bytes);
    if (model.host_bytes() <= available) continue;
    return BadInput("the model does not fit: a rank needs ", ExactSize(model.host_bytes()),
                    " of host memory for its input alone, and has ", ExactSize(available),
                    " available, from ", rank.host.source,
                    "; lower train.batch, data.shuffle or data.lanes, or use more ranks");
  }
  return absl::OkStatus();
}

absl::Status Refusal(const CostModel& model, const Plan& closest) {
  const Workload& workload = model.workload();
  const Loads loads = model.LoadsOf(closest);
  const RankLoad& everywhere = loads.everywhere;
  const auto excess = [&](int rank) {
    const RankLoad& load = loads.by_rank[rank];
    return model.Excess(rank, model.Used(rank, model.MemoryOf(rank, everywhere, load)),
                        model.CountsOf(everywhere, load));
  };
  int worst = 0;
  for (int rank = 0; rank < model.machine().size(); ++rank) {
    if (excess(rank) > excess(worst)) worst = rank;
  }
  const RankLoad& own = loads.by_rank[worst];
  const RankMemory memory = model.MemoryOf(worst, everywhere, own);
  const bool on_host = model.Used(worst, memory) > std::max(memory.total(), model.Room(worst));
  double needed = 0;
  double available = 0;
  for (int rank = 0; rank < model.machine().size(); ++rank) {
    const RankMemory of_rank = model.MemoryOf(rank, everywhere, loads.by_rank[rank]);
    needed += on_host ? model.HostUsed(of_rank) : of_rank.total();
    available += on_host ? model.HostRoom(rank) : model.Room(rank);
  }
  const RankCounts counts = model.CountsOf(everywhere, own);
  const bool too_many = counts.Fill() > 1;

  std::string text =
      Cat("the model does not fit on ", Counted(model.machine().size(), "rank"), ": it needs ",
          ExactSize(needed), on_host ? " of host memory" : "", ", with ", ExactSize(available),
          " available\n  rank ", worst, " needs ", Size(memory.total()), ": tables ",
          Size(memory.tables), ", dense layers ", Size(memory.dense), ", vectors ",
          Size(memory.vectors), ", input ", Size(memory.input), "\n  it has ",
          Size(model.Room(worst)), ", from ", TightestBudget(model, worst).source);
  if (memory.host > 0) {
    text += Cat("\n  its tables in host memory take ", Size(memory.host), "; there it has ",
                Size(model.HostRoom(worst)), ", from ", model.machine().ranks[worst].host.source);
  }
  if (memory.index > 0) {
    text += Cat("\n  key indexes are ", Size(memory.index),
                " of its tables; only placement: host takes them off the device");
  }
  if (too_many) text += Cat("\n  ", DescribeCounts(counts));
  text += DescribeNodePins(model);

  std::vector<std::string> remedies;
  SuggestRanksAndPins(model, closest, worst, remedies);
  if (model.Used(worst, memory) > model.Room(worst)) {
    SuggestPlacement(model, worst, remedies);
    SuggestSmallerTables(workload, needed, remedies);
  }
  const double fixed = workload.dense(0).bytes;
  const double by_batch = workload.dense(CeilDiv(workload.batch, model.machine().size())).bytes -
                          fixed + memory.vectors - everywhere.all_reduced + memory.input -
                          memory.start;
  if (too_many || by_batch > kWorthwhile * memory.total()) {
    remedies.push_back(Cat("lower train.batch from ", workload.batch,
                           workload.sequences.empty() ? "" : ", or a sequence's max_length",
                           ": up to ", Size(by_batch), " of that rank grow with it"));
  }
  if (fixed > kWorthwhile * memory.total()) {
    remedies.push_back(
        Cat("narrow the dense layers, whose parameters take ", Size(fixed), " on every rank"));
  }
  if (remedies.empty()) remedies.emplace_back("give each rank more memory");
  return BadInput(text, "\nremedies:\n  - ", absl::StrJoin(remedies, "\n  - "));
}

}  // namespace shoal
