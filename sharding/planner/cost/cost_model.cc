#include "sharding/planner/cost/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "kernels/cache/row_cache.h"
#include "kernels/dense/gemm.h"
#include "kernels/runtime/batch.h"
#include "sharding/exchange/wire.h"

namespace shoal {
namespace {

constexpr double kMostValues = std::numeric_limits<uint32_t>::max();
constexpr double kWorkspaceBytes = 2.0 * kBlasWorkspaceBytes;  // Two streams multiply.

// Launches that nothing hides.
constexpr double kPrepareLaunches = 4;
constexpr double kLookupLaunches = 1;
constexpr double kUpdateLaunches = 3;
// A dense kernel hides the rest of its launch beside the kernels of the other streams.
constexpr double kDenseLaunches = 0.8;

void AddSet(SetLoad& sum, const SetLoad& set) {
  sum.ids += set.ids;
  sum.bags += set.bags;
  sum.columns += set.columns;
  sum.widest = std::max(sum.widest, set.widest);
  sum.cached |= set.cached;
}

// A kernel's arithmetic and its memory traffic hide each other only in part.
double Seconds(const Hardware& hardware, const std::vector<KernelWork>& kernels) {
  const double rates[kArithmetics] = {hardware.fp32_flops, hardware.bf16_flops, hardware.fp8_flops};
  double seconds = 0;
  for (const KernelWork& kernel : kernels) {
    seconds +=
        kDenseLaunches * hardware.launch +
        std::hypot(kernel.flops / rates[kernel.arithmetic], kernel.bytes / hardware.memory_rate);
  }
  return seconds;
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
      dense_seconds_{Seconds(hardware_, dense_.bottom),
                     Seconds(hardware_, dense_.top) + Seconds(hardware_, dense_.data),
                     Seconds(hardware_, dense_.weights), Seconds(hardware_, dense_.update)},
      readers_(workload.tables.size()),
      cache_gain_(workload.tables.size(), 1) {
  PoolCaches();
  for (const FeatureSpec& feature : workload.features) {
    ++readers_[feature.table].features;
    readers_[feature.table].mean |= feature.pooling == Pooling::kMean;
  }
  double ids = 0;
  for (const Shard& whole : WholeShards(workload.tables)) {
    ids += workload.samples[whole.table].EstimateOne(whole, workload.batch).ids / ranks_;
  }
  const double bags = slice_ * static_cast<double>(workload.features.size());
  const double numbers = slice_ * (workload.numeric_columns + 2) * sizeof(float);
  const double uploaded = BagBytes(bags, ids, sizeof(int64_t) + weight_bytes_);
  const double as_read = numbers + uploaded - bags * sizeof(int32_t);
  host_bytes_ = workload.staged_batches * as_read;
  if (workload.reader_bytes) host_bytes_ += workload.reader_bytes(machine.size());
  input_bytes_ = workload.resident_batches * as_read + workload.batches_in_flight * numbers +
                 (ranks_ > 1 ? 1 : workload.batches_in_flight) * uploaded;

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
                       workload_.batches_in_flight * kHeadroom * set_bytes;
  const double start = std::max(everywhere.start_bytes, own.start_bytes) - everywhere.message_bytes;
  return {.tables = everywhere.table_bytes + own.table_bytes,
          .dense = dense_.bytes + (hardware_.gpu ? kWorkspaceBytes : 0),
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
                                    pools_in_place ? slice_ * dense_.pooled_width : 0),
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
  const double bottom = dense_seconds_.bottom;
  const double top = dense_seconds_.top;
  const double weights = dense_seconds_.weights;
  const auto exposed = [&](double transfer, double beside) {
    return std::max(0.0, transfer - (hardware_.gpu ? beside : 0));
  };

  StepTime time = {.prepare = most.prepare + all.prepare + kPrepareLaunches * launches,
                   .lookup = most.lookup + all.lookup + kLookupLaunches * launches,
                   .dense = bottom + top + weights + dense_seconds_.update,
                   .update = most.update + all.update + kUpdateLaunches * launches};
  time.fetch = exposed(most.fetch, time.total());
  if (ranks_ == 1) return time;
  if (owned_sets > 0) {
    vectors += latency_;
    time.copies = 2 * (all.copy + owned_sets * hardware_.launch);
    time.id_exchange = exposed(ids + latency_, top);
    time.vector_exchange = exposed(vectors, bottom + all.lookup);
    time.gradient_exchange = exposed(vectors, weights);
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

double CostModel::WorkOf(const Loads& loads, int rank) const {
  const StepTime alone = StepOf({loads.everywhere, {loads.by_rank[rank]}});
  return alone.total() - alone.transfers();
}

}  // namespace shoal
