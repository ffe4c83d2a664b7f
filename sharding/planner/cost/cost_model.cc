#include "sharding/planner/cost/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cache/row_cache.h"
#include "kernels/dense/gemm.h"
#include "kernels/runtime/batch.h"
#include "sharding/exchange/wire.h"

namespace shoal {
namespace {

constexpr double kMostValues = std::numeric_limits<uint32_t>::max();
constexpr double kWorkspaceBytes = 2.0 * kBlasWorkspaceBytes;  // Two streams multiply.

// A Hopper that waits for no transfers starts each dense kernel while the one before it ends.
constexpr double kEarlyDenseLaunches = 0.69;

// A kernel's arithmetic and its memory traffic hide each other only in part.
double Seconds(const Machine& machine, const std::vector<KernelWork>& kernels) {
  const Hardware& hardware = machine.hardware;
  const bool early = hardware.multiprocessors > 0 && machine.size() == 1;
  const double rates[kArithmetics] = {hardware.fp32_flops, hardware.bf16_flops, hardware.fp8_flops};
  double seconds = 0;
  for (const KernelWork& kernel : kernels) {
    const double cached = std::min(kernel.bytes, hardware.cached_bytes);
    const double traffic =
        cached / hardware.cache_rate + (kernel.bytes - cached) / hardware.memory_rate;
    seconds += (early ? kEarlyDenseLaunches : 1) * hardware.launch +
               std::hypot(kernel.flops / rates[kernel.arithmetic], traffic);
  }
  return seconds;
}

double Padded(double columns) {
  return static_cast<double>(PaddedWidth(static_cast<int64_t>(columns)));
}

// Whether the ids of a sequence travel with their counts, in the place of weights.
bool SendsCounts(const Workload& workload, const SequenceLoad& sequence) {
  const TableSpec& table = workload.tables[sequence.table];
  return table.keyed && RepeatsOf(table, Pooling::kNone) == Repeats::kMerged;
}

}  // namespace

CostModel::CostModel(const Workload& workload, const Machine& machine)
    : workload_(workload),
      machine_(machine),
      hardware_(machine.hardware),
      links_(machine, workload.batch, workload.wire),
      ranks_(machine.size()),
      batch_(static_cast<double>(workload.batch)),
      slice_(static_cast<double>(CeilDiv(workload.batch, machine.size()))),
      weight_bytes_(workload.weighted_tables.empty() ? 0 : sizeof(float)),
      has_keys_(std::ranges::any_of(workload.tables, &TableSpec::keyed)),
      pooled_(Wire{.type = workload.wire}.pooled_type()),
      dense_(workload.dense(CeilDiv(workload.batch, machine.size()))),
      dense_seconds_{Seconds(machine, dense_.bottom), Seconds(machine, dense_.top),
                     Seconds(machine, dense_.data), Seconds(machine, dense_.weights),
                     Seconds(machine, dense_.update)},
      readers_(workload.tables.size()),
      cache_gain_(workload.tables.size(), 1) {
  PoolCaches();
  for (const FeatureSpec& feature : workload.features) {
    ++readers_[feature.table].features;
    readers_[feature.table].pooled += feature.pooling != Pooling::kNone ? 1 : 0;
    readers_[feature.table].mean |= feature.pooling == Pooling::kMean;
  }
  for (const int table : workload.weighted_tables) readers_[table].weighted = true;
  for (const NegativeLoad& negatives : workload.negatives) ++readers_[negatives.table].features;
  double routed = 0;  // The most bytes that Batch::routed takes under any plan.
  for (const SequenceLoad& sequence : workload.sequences) {
    if (ranks_ == 1) break;
    const Shard whole = {.rows = workload.tables[sequence.table].rows};
    routed += sequence.sample.EstimateOne(whole, workload.batch).ids / ranks_ * kRoutedBytes;
    if (!SendsCounts(workload, sequence)) continue;
    readers_[sequence.table].weighted = true;
    weight_bytes_ = sizeof(float);
  }
  double ids = 0;
  for (const Shard& whole : WholeShards(workload.tables)) {
    ids += workload.samples[whole.table].EstimateOne(whole, workload.batch).ids / ranks_;
  }
  const double bags = slice_ * static_cast<double>(workload.features.size());
  const double numbers = slice_ * (workload.numeric_columns + 2) * sizeof(float);
  const double uploaded = BagBytes(bags, ids, sizeof(int64_t) + weight_bytes_);
  const double as_read = numbers + uploaded - bags * sizeof(int32_t);
  host_bytes_ = workload.staged_batches * (as_read + routed);
  if (workload.reader_bytes) host_bytes_ += workload.reader_bytes(machine.size());
  input_bytes_ = workload.resident_batches * as_read + workload.batches_in_flight * numbers +
                 (ranks_ > 1 ? 1 : workload.batches_in_flight) * uploaded;

  for (const RankBudget& rank : machine.ranks) {
    const auto device = static_cast<double>(rank.device.bytes);
    const double host = static_cast<double>(rank.host.bytes) - host_bytes_;
    room_.push_back(std::max(1.0, hardware_.gpu ? device : std::min(device, host)));
    host_room_.push_back(std::max(1.0, host));
  }
}

Loads CostModel::LoadsOf(const Plan& plan) const {
  Loads loads = {.by_rank = std::vector<RankLoad>(machine_.size())};
  for (const TablePlan& table : plan.tables) {
    const Cut cut = Price(table);
    loads.Add(cut, cut.ranks);
  }
  return loads;
}

// Vectors and their gradient, and the ServedTokens of each batch in flight.
double CostModel::OwnerBytes(const SetLoad& set) const {
  const double pooled = batch_ * Padded(set.columns);
  const double tokens = set.token_values > 0 ? pooled + kHeadroom * set.token_values : 0;
  return (2 * pooled + workload_.batches_in_flight * tokens) * Bytes(pooled_);
}

// The owners' message, the sums and their gradient, and a message for those if it has another type.
double CostModel::RelayBytes(int rank, const RankLoad& load) const {
  if (load.summed_columns == 0) return 0;
  const double owners = load.gathered_columns / load.summed_columns;
  const double messages = owners + (pooled_ != workload_.wire ? 1 : 0);
  return links_.relayed_samples(rank) * Padded(load.summed_columns) *
         (messages * Bytes(workload_.wire) + 2 * Bytes(pooled_));
}

RankMemory CostModel::MemoryOf(int rank, const RankLoad& everywhere, const RankLoad& own) const {
  double set_bytes = 0;
  double key_scratch = 0;
  for (const SetLoad* set : {&everywhere.direct, &own.direct, &own.relayed, &own.sparse}) {
    set_bytes += set->ids *
                 (kPiecesPerId * sizeof(float) * set->widest + (set->cached ? sizeof(RowSwap) : 0));
    key_scratch += workload_.batches_in_flight * kHeadroom * set->ids * set->key_scratch;
  }
  const double input = input_bytes_ + everywhere.id_bytes + own.id_bytes +
                       workload_.batches_in_flight * kHeadroom * set_bytes + key_scratch;
  const double start = std::max(everywhere.start_bytes, own.start_bytes) - everywhere.message_bytes;
  return {.tables = everywhere.table_bytes + own.table_bytes + own.index_bytes,
          .dense = dense_.bytes + (hardware_.gpu ? kWorkspaceBytes : 0),
          .vectors = everywhere.message_bytes + own.message_bytes + OwnerBytes(own.direct) +
                     OwnerBytes(own.relayed) + OwnerBytes(own.sparse) + RelayBytes(rank, own),
          .input = std::max(input, start),
          .start = std::max(0.0, start - input),
          .host = everywhere.host_bytes + own.host_bytes + own.host_index_bytes,
          .index = own.index_bytes,
          .host_index = own.host_index_bytes,
          .key_scratch = key_scratch};
}

double CostModel::Used(int rank, const RankMemory& memory) const {
  if (memory.host == 0) return memory.total();
  return std::max(memory.total(), HostUsed(memory) / host_room_[rank] * room_[rank]);
}

RankCounts CostModel::CountsOf(const RankLoad& everywhere, const RankLoad& own) const {
  const bool in_place = ranks_ == 1 || everywhere.direct.bags > 0 || dense_.token_values > 0;
  double values = in_place ? slice_ * dense_.pooled_width + dense_.token_values : 0;
  for (const SetLoad* set : {&own.direct, &own.relayed, &own.sparse}) {
    values = std::max(values, batch_ * set->columns + set->token_values);
  }
  return {.ids = std::max({everywhere.direct.ids, own.direct.ids, own.relayed.ids, own.sparse.ids}),
          .bags = std::max(
              {everywhere.direct.bags, own.direct.bags, own.relayed.bags, own.sparse.bags}),
          .vector_values = values,
          .replica_values = everywhere.all_reduced / sizeof(float)};
}

double RankCounts::Fill() const {
  return std::max(std::max(ids, bags) / kMaxIdsPerBatch,
                  std::max(vector_values, replica_values) / kMostValues);
}

double CostModel::Excess(int rank, double bytes, const RankCounts& counts) const {
  return std::max(0.0, bytes / room_[rank] - 1) + std::max(0.0, counts.Fill() - 1);
}

}  // namespace shoal
