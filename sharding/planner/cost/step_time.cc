// The part of CostModel that adds up a step from the ranks' loads.
#include <algorithm>
#include <numeric>

#include "sharding/planner/cost/cost_model.h"

namespace shoal {
namespace {

// Each set's launches that nothing hides.
constexpr double kPrepareLaunches = 4;
constexpr double kLookupLaunches = 1;
constexpr double kUpdateLaunches = 3;

int CountSets(const RankLoad& load) {
  return int{load.direct.bags > 0} + int{load.relayed.bags > 0} + int{load.sparse.bags > 0};
}

}  // namespace

// A relay reads what the owners sent and writes the sums, or the other way round.
double CostModel::RelaySeconds(int rank, const RankLoad& load) const {
  return links_.relayed_samples(rank) *
         (load.gathered_columns * Bytes(workload_.wire) + load.summed_columns * Bytes(pooled_)) /
         hardware_.memory_rate;
}

double CostModel::Busy(int rank, const RankLoad& load) const {
  return load.prepare + load.lookup + std::max(load.update, load.longest) +
         2 * (load.copy + RelaySeconds(rank, load)) + load.fetch + links_.Busy(rank, load);
}

CostModel::Slowest CostModel::SlowestOf(const Loads& loads, int first, int end) const {
  Slowest slowest;
  RankLoad& most = slowest.load;
  for (int rank = first; rank < end; ++rank) {
    const RankLoad& own = loads.by_rank[rank];
    most.prepare = std::max(most.prepare, own.prepare);
    most.lookup = std::max(most.lookup, own.lookup + own.copy);
    most.update = std::max({most.update, own.update + own.copy, own.longest});
    most.fetch = std::max(most.fetch, own.fetch);
    slowest.bus = std::max(slowest.bus, own.fetch + own.bus);
    most.direct.bags += own.direct.bags;
    most.relayed.bags += own.relayed.bags;
    most.sparse.bags += own.sparse.bags;
    slowest.relay = std::max(slowest.relay, RelaySeconds(rank, own));
  }
  return slowest;
}

// Kernels on one device gain little from running side by side, so their times add up.
StepTime CostModel::DeviceTime(const RankLoad& everywhere, const Slowest& slowest,
                               int exchanged_sets) const {
  const RankLoad& most = slowest.load;
  const double launches = hardware_.launch * (CountSets(most) + CountSets(everywhere));
  StepTime time = {.prepare = most.prepare + everywhere.prepare + kPrepareLaunches * launches,
                   .lookup = most.lookup + everywhere.lookup + kLookupLaunches * launches,
                   .dense = dense_seconds_.bottom + dense_seconds_.top + dense_seconds_.data +
                            dense_seconds_.weights + dense_seconds_.update,
                   .update = most.update + everywhere.update + kUpdateLaunches * launches};
  // A GPU fetches beside the step, but not while the step uses the bus itself.
  time.fetch =
      hardware_.gpu ? std::max(0.0, slowest.bus + everywhere.bus - time.total()) : most.fetch;
  if (ranks_ == 1) return time;
  // A sample's rank copies each set, a relay adds, and an owner of sparse sums packs them.
  const int copies = exchanged_sets + int{slowest.relay > 0} + int{most.sparse.bags > 0};
  time.copies = 2 * (everywhere.copy + slowest.relay + copies * hardware_.launch);
  return time;
}

std::vector<double> CostModel::WorkOf(const Loads& loads) const {
  const int sets = CountSets(SlowestOf(loads, 0, machine_.size()).load);
  std::vector<double> seconds;
  for (int rank = 0; rank < machine_.size(); ++rank) {
    seconds.push_back(DeviceTime(loads.everywhere, SlowestOf(loads, rank, rank + 1), sets).total());
  }
  return seconds;
}

// From the pooled vectors' arrival on, the links carry one transfer at a time: the next batch's
// ids, the first bucket, the tables' gradients, the replicas' gradients, and the other buckets.
CostModel::Waits CostModel::BackwardWaits(const Backward& pass) const {
  const double hides = hardware_.gpu ? 1 : 0;  // On the CPU a transfer needs the cores.
  double device = hides * dense_seconds_.top;
  double links = pass.ids;
  const auto send = [&](double ready, double seconds) { links = std::max(links, ready) + seconds; };
  const bool early = dense_.early_parameters > 0;
  if (early) send(device, links_.AllReduceSeconds(dense_.early_parameters * sizeof(float)));
  const double first_bucket = links;
  device += hides * dense_seconds_.data;
  send(device, pass.gradients);
  const double arrival = links;
  if (pass.replica_bytes > 0) send(device, links_.AllReduceSeconds(pass.replica_bytes));
  if (!early) send(device, links_.AllReduceSeconds(sizeof(float)));  // The loss goes by itself.

  const double late = std::reduce(dense_.late_buckets.begin(), dense_.late_buckets.end());
  double filled = 0;
  for (const double bucket : dense_.late_buckets) {
    filled += bucket;
    send(device + hides * dense_seconds_.weights * filled / std::max(1.0, late),
         links_.AllReduceSeconds(bucket * sizeof(float)));
  }

  device += hides * dense_seconds_.weights;
  Waits waits = {.gradients = std::max(0.0, arrival - std::max(device, first_bucket)),
                 .sums = std::max(0.0, first_bucket - device)};
  device = std::max(device, arrival) + hides * pass.update;
  waits.sums += std::max(0.0, links - device);
  return waits;
}

// Each exchange waits for the slowest rank. Only the links work in the shadow of the kernels.
StepTime CostModel::StepOf(const Loads& loads) const {
  const Slowest slowest = SlowestOf(loads, 0, machine_.size());
  const int sets = CountSets(slowest.load);
  StepTime time = DeviceTime(loads.everywhere, slowest, sets);
  if (ranks_ == 1) return time;

  const std::vector<RankFlows> flows = links_.FlowsOf(loads);
  const double vectors =
      links_.Seconds(flows, &RankFlows::to_relays) + links_.Seconds(flows, &RankFlows::to_samples);
  const double beside = hardware_.gpu ? dense_seconds_.bottom + loads.everywhere.lookup : 0;
  time.vector_exchange = std::max(0.0, vectors - beside);

  Backward pass = {.gradients = vectors,
                   .replica_bytes = loads.everywhere.all_reduced,
                   .update = slowest.load.update + kUpdateLaunches * sets * hardware_.launch};
  const Waits waits = BackwardWaits(pass);
  time.gradient_exchange = waits.gradients;
  time.all_reduce = waits.sums;
  // Nothing in this step needs the ids, which cost only what they hold up.
  pass.ids = links_.Seconds(flows, &RankFlows::ids);
  const Waits behind_ids = BackwardWaits(pass);
  time.id_exchange =
      std::max(0.0, (behind_ids.gradients - waits.gradients) + (behind_ids.sums - waits.sums));
  return time;
}

}  // namespace shoal
