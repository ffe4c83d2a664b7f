#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/api/results.h"
#include "engine/config/names.h"
#include "launch/cli/commands/blocks_text.h"
#include "launch/cli/commands/commands.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

constexpr int kMostRankRows = 16;
constexpr size_t kMostRankRanges = 4;

std::string Size(double bytes) { return FormatBytes(static_cast<int64_t>(std::ceil(bytes))); }
std::string Count(double count) { return Cat(std::llround(count)); }
std::string Milliseconds(double seconds) { return absl::StrFormat("%.3f", seconds * 1000); }

// "0-3,6", or just how many if that would be long.
std::string RankList(const TablePlan& table, int world) {
  std::set<int> ranks;
  for (const Shard& shard : table.shards) ranks.insert(shard.rank);
  if (world > 1 && (table.sharding == Sharding::kReplicated || std::ssize(ranks) == world)) {
    return "all";
  }
  TextRow ranges;
  for (const int first : ranks) {
    if (ranks.contains(first - 1)) continue;
    int last = first;
    while (ranks.contains(last + 1)) ++last;
    ranges.push_back(first == last ? Cat(first) : Cat(first, "-", last));
  }
  return ranges.size() > kMostRankRanges ? Cat(ranks.size(), " of them")
                                         : absl::StrJoin(ranges, ",");
}

std::string ShardingText(const TablePlan& table) {
  const bool adds_sums = table.node_sums && table.sharding == Sharding::kRow;
  return Cat(NameOf(table.sharding, kShardingNames), adds_sums ? ", node sums" : "");
}

std::string PlacementText(const TablePlan& table) {
  if (table.placement() != Placement::kCached)
    return Cat(NameOf(table.placement(), kPlacementNames));
  return absl::StrFormat("cached, %.3g%%", 100 * CacheFraction(table));
}

std::string TablesText(const PlanResult& report) {
  std::vector<TextRow> rows = {{"table", "sharding", "ranks", "placement", "size", "key index",
                                "ids a step", "distinct", "why"}};
  for (size_t i = 0; i < report.plan.tables.size(); ++i) {
    const TableSpec& spec = report.tables[i];
    const TablePlan& plan = report.plan.tables[i];
    const auto& [traffic, why] = report.forecast.tables[i];
    rows.push_back({spec.name, ShardingText(plan), RankList(plan, report.machine.size()),
                    PlacementText(plan), Size(TableBytes(spec)),
                    spec.keyed ? Size(IndexBytes(spec)) : "", Count(traffic.ids),
                    Count(traffic.distinct_rows), why});
  }
  if (std::ranges::any_of(report.tables, &TableSpec::keyed))
    return AlignColumns(rows, {"llllrrrrl"});
  constexpr int kIndexColumn = 5;
  for (TextRow& row : rows) row.erase(row.begin() + kIndexColumn);
  return AlignColumns(rows, {"llllrrrl"});
}

std::string KeysText(const PlanResult& report) {
  if (std::ranges::none_of(report.tables, &TableSpec::keyed)) return "";
  const auto most = [&](double RankMemory::*part) {
    double bytes = 0;
    for (const Forecast::Rank& rank : report.forecast.ranks)
      bytes = std::max(bytes, rank.memory.*part);
    return Size(bytes);
  };
  return Cat("On a rank, key indexes are up to ", most(&RankMemory::index), " of the tables and ",
             most(&RankMemory::host_index), " of the host tables; their scratch space is up to ",
             most(&RankMemory::key_scratch), " of the input.\n");
}

std::string RanksText(const Forecast& forecast) {
  std::vector<TextRow> rows = {{"rank", "shards", "tables", "dense", "vectors", "input", "total",
                                "available", "host tables", "ids a step", "work, ms",
                                "sent in node", "to other nodes"}};
  const auto add = [&](int index, const char* role) {
    const Forecast::Rank& rank = forecast.ranks[index];
    const RankMemory& memory = rank.memory;
    rows.push_back({Cat(index, role), Cat(rank.shards), Size(memory.tables), Size(memory.dense),
                    Size(memory.vectors), Size(memory.input), Size(memory.total()), Size(rank.room),
                    Size(memory.host), Count(rank.ids), Milliseconds(rank.seconds),
                    Size(rank.sent.inside_node), Size(rank.sent.between_nodes)});
  };
  std::vector<int> order(forecast.ranks.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::ssize(order) <= kMostRankRows) {
    for (const int rank : order) add(rank, "");
  } else {
    std::ranges::stable_sort(order, {}, [&](int r) { return forecast.ranks[r].memory.total(); });
    add(order.back(), ", fullest");
    add(order[order.size() / 2], ", median");
    add(order.front(), ", emptiest");
    add(std::ranges::max(order, {}, [&](int r) { return forecast.ranks[r].seconds; }), ", slowest");
    add(std::ranges::max(order, {}, [&](int r) { return forecast.ranks[r].sent.total(); }),
        ", sends most");
  }
  return AlignColumns(rows, {"lrrrrrrrrrrrr"});
}

std::string StepText(const PlanResult& report) {
  const StepTime& step = report.forecast.step;
  const Hardware& hardware = report.machine.hardware;
  std::vector<TextRow> rows = {{"predicted step", "ms"}};
  for (const auto& [name, part] : kStepParts) {
    if (step.*part > 0) rows.push_back({name, Milliseconds(step.*part)});
  }
  rows.push_back({"total", Milliseconds(step.total())});
  std::string text =
      Cat(AlignColumns(rows, {"lr"}), "This is a model, not a measurement: ",
          Count(static_cast<double>(report.batch) / step.total()), " samples/s at the rates of ",
          hardware.gpu ? Cat("an ", hardware.name) : "two CPU cores a rank", ".\n");
  if (report.machine.size() == 1) return text;
  text += Cat("It assumes that a rank sends ", hardware.inside_node.rate / 1e9,
              " GB/s inside its node");
  if (report.machine.topology().nodes() > 1) {
    text += Cat(" and ", hardware.between_nodes.rate / 1e9, " GB/s to others");
  }
  return text + ".\nAn exchange counts only for the time that no work hides.\n";
}

std::string PlanText(const PlanResult& report) {
  return Cat(Counted(report.machine.size(), "rank"), " on ",
             Counted(report.machine.topology().nodes(), "node"), ", ", report.hardware, ", batch ",
             report.batch, "; ids from a sample of ", Counted(report.sampled_records, "record"),
             "\n\n", BlocksText(report.model), "\n", TablesText(report), "\n",
             RanksText(report.forecast), KeysText(report), "Each rank also keeps about ",
             Size(report.forecast.host_bytes), " of batches and shuffled rows in host memory.\n\n",
             StepText(report));
}

}  // namespace

int ShowPlan(const ConfigFile& config, const PlanOptions& options, bool json) {
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_ASSIGN_OR_RETURN(const PlanResult result, engine.Plan(config, options));
    return Report{json ? result.ToJson() : Json(),
                  [result](const Json&) { return PlanText(result); }};
  });
}

}  // namespace shoal
