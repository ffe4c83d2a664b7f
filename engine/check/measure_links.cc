#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/check/checks.h"
#include "engine/check/pairings.h"
#include "kernels/runtime/buffer.h"
#include "sharding/collectives/host_round.h"

namespace shoal {
namespace {

constexpr int kLatencyRepeats = 16;

double SecondsTakenBy(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Three digits, so that the figure can be copied into a config.
double ThreeDigits(double value) { return std::stod(absl::StrFormat("%.3g", value)); }

Json MiddleFigure(const std::vector<double>& values) {
  return values.empty() ? Json() : Json(ThreeDigits(MiddleValue(values)));
}

class LinkMeter {
 public:
  LinkMeter(Cluster& cluster, Stream& stream)
      : world_(cluster.world),
        stream_(stream),
        transfer_(cluster.collectives->NewTransfer("the links to be measured")),
        is_gpu_(cluster.device->kind() == DeviceKind::kCuda) {}

  absl::Status Allocate(Device& device) {
    const int64_t floats = (is_gpu_ ? 64 << 20 : 16 << 20) / sizeof(float);
    SHOAL_RETURN_IF_ERROR(sent_.Allocate(device, floats));
    return received_.Allocate(device, floats);
  }

  struct Figures {
    double gb_s = 0;
    double latency_us = 0;
  };

  // Each rank sends to its partner while it receives from it, as in a step.
  absl::StatusOr<Figures> MeasurePair(int partner, bool inside_node) {
    std::vector<int64_t> sizes(world_.size());
    const AllToAll exchange = {{sent_.data(), sizes}, {received_.data(), sizes}, inside_node};
    const auto start = [&](int64_t bytes) {
      if (partner >= 0) sizes[partner] = bytes;
      transfer_->Start(stream_, std::span(&exchange, 1));
    };
    return Measure(start, [&](const std::vector<double>& seconds) {
      return partner < 0 ? 1.0 : std::max(seconds[world_.rank()], seconds[partner]);
    });
  }

  absl::StatusOr<Figures> MeasureSum() {
    const auto start = [&](int64_t bytes) {
      const AllReduce sum = {sent_.data(), bytes / int64_t{sizeof(float)}};
      transfer_->Start(stream_, std::span(&sum, 1));
    };
    return Measure(start,
                   [](const std::vector<double>& seconds) { return std::ranges::max(seconds); });
  }

 private:
  using StartTransfer = absl::FunctionRef<void(int64_t bytes)>;
  // Makes one time of those of all ranks, the same on the ranks that take part together.
  using JointTime = absl::FunctionRef<double(const std::vector<double>&)>;

  // Messages grow until they take long enough to be timed, so a slow link costs little more time
  // than a fast one, and does not keep the others' messages small.
  absl::StatusOr<Figures> Measure(StartTransfer start, JointTime joint) {
    constexpr double kLongEnoughSeconds = 0.01;
    constexpr int kTurnsToGrow = 4;
    constexpr int kTurns = kTurnsToGrow + 3;
    const int repeats = is_gpu_ ? 8 : 2;
    const int64_t most_bytes = sent_.size() * int64_t{sizeof(float)};
    int64_t bytes = 256 << 10;  // Less would fit a socket's buffer, or a rate limiter's burst.
    Figures best = {.latency_us = INFINITY};
    for (int turn = 0; turn < kTurns; ++turn) {
      SHOAL_ASSIGN_OR_RETURN(const double seconds, Time(start, bytes, repeats, joint));
      if (turn < kTurnsToGrow && seconds * repeats < kLongEnoughSeconds && bytes < most_bytes) {
        bytes *= 4;
        best.gb_s = 0;  // A small message may have fitted into a buffer on the way.
      } else {
        best.gb_s = std::max(best.gb_s, static_cast<double>(bytes) / seconds / 1e9);
      }
    }
    for (int turn = 0; turn < 2; ++turn) {
      SHOAL_ASSIGN_OR_RETURN(const double seconds,
                             Time(start, kMessageAlignment, kLatencyRepeats, joint));
      best.latency_us = std::min(best.latency_us, 1e6 * seconds);
    }
    return best;
  }

  // Returns the seconds of one transfer.
  absl::StatusOr<double> Time(StartTransfer start, int64_t bytes, int repeats, JointTime joint) {
    absl::Status status;
    const auto run = [&](int64_t size, int count) {
      for (int i = 0; i < count; ++i) {
        start(size);
        transfer_->Finish(stream_);
      }
      const Wait wait(world_, "the links to be measured");
      status.Update(stream_.Synchronize());
    };
    run(bytes, 1);  // A link that was idle may be slow to start, or let a burst through.
    run(kMessageAlignment, 1);  // The ranks meet, so that none times its wait for a late one.
    const double seconds = SecondsTakenBy([&] { run(bytes, repeats); });
    SHOAL_RETURN_IF_ERROR(status);
    return joint(world_.AllGatherOne(seconds / repeats));
  }

  const World& world_;
  Stream& stream_;
  Buffer<float> sent_;  // All zeros, which sums leave as they are.
  Buffer<float> received_;
  std::unique_ptr<Transfer> transfer_;
  const bool is_gpu_;
};

void DoubtSlowLinks(std::span<const PairRate> rates, const char* where, Findings& findings) {
  const SlowLinks slow = FindSlowLinks(rates);
  const auto doubt = [&](std::span<const int> ranks, const char* what, double gb_s) {
    findings.DoubtAll(Cat(findings.Name(ranks), ": ", what, " ", where,
                          " is slow: ", ThreeDigits(gb_s), " GB/s, where ",
                          ThreeDigits(slow.usual_gb_s), " is usual here"));
  };
  if (!slow.ranks.empty()) doubt(slow.ranks, "every link", slow.their_best_gb_s);
  if (slow.pair) {
    doubt(std::array{slow.pair->rank, slow.pair->partner}, "their link", slow.pair->gb_s);
  }
}

absl::Status MeasurePairs(const World& world, LinkMeter& meter, bool inside_node, Json& result,
                          Findings& findings) {
  std::vector<PairRate> pairs;
  std::vector<double> rates;
  std::vector<double> latencies;
  for (int round = 0; round < kPairingRounds; ++round) {
    const std::vector<int> partners = PairRanks(world.topology(), inside_node, round);
    if (std::ranges::max(partners) < 0) continue;
    SHOAL_ASSIGN_OR_RETURN(const LinkMeter::Figures own,
                           meter.MeasurePair(partners[world.rank()], inside_node));
    const std::vector<LinkMeter::Figures> all = world.AllGatherOne(own);
    for (int rank = 0; rank < world.size(); ++rank) {
      if (partners[rank] < rank) continue;
      pairs.push_back({rank, partners[rank], all[rank].gb_s});
      rates.push_back(all[rank].gb_s);
      latencies.push_back(all[rank].latency_us);
    }
  }
  const char* key = inside_node ? "inside_node" : "between_nodes";
  result["links"][key] = MiddleFigure(rates);
  result["latency_us"][key] = MiddleFigure(latencies);
  if (pairs.empty()) return absl::OkStatus();
  DoubtSlowLinks(pairs, inside_node ? "inside the node" : "to another node", findings);
  return absl::OkStatus();
}

absl::StatusOr<Json> TimeHostRound(const World& world) {
  SHOAL_ASSIGN_OR_RETURN(const auto round, HostRound::Open(world));
  const RoundValues values = {.counts = std::vector<int32_t>(64)};
  std::vector<double> microseconds(kLatencyRepeats);
  for (double& time : microseconds) {
    time = 1e6 * SecondsTakenBy([&] {
             round->Start(values);
             round->Finish();
           });
  }
  return MiddleFigure(world.AllGatherOne(MiddleValue(microseconds)));
}

}  // namespace

absl::StatusOr<Json> MeasureLinks(Cluster& cluster, Findings& findings) {
  const World& world = cluster.world;
  const Wait wait(world, "the device to run the check");
  SHOAL_ASSIGN_OR_RETURN(const auto stream, world.Agree(cluster.device->NewStream(Priority::kLow)));
  LinkMeter meter(cluster, *stream);
  const bool has_links = world.size() > 1;
  if (has_links) SHOAL_RETURN_IF_ERROR(world.Agree(meter.Allocate(*cluster.device)));
  Json result;
  for (const bool inside_node : {true, false}) {
    SHOAL_RETURN_IF_ERROR(MeasurePairs(world, meter, inside_node, result, findings));
  }
  result["links"]["all_reduce"] = nullptr;
  result["latency_us"].update({{"all_reduce", nullptr}, {"host_round", nullptr}});
  if (!has_links) return result;
  SHOAL_ASSIGN_OR_RETURN(const LinkMeter::Figures sum, meter.MeasureSum());
  result["links"]["all_reduce"] = ThreeDigits(sum.gb_s);
  result["latency_us"]["all_reduce"] = ThreeDigits(sum.latency_us);
  SHOAL_ASSIGN_OR_RETURN(result["latency_us"]["host_round"], TimeHostRound(world));
  return result;
}

}  // namespace shoal
