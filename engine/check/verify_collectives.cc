// Every rank works out by itself what it must receive, so no test trusts the path that it tests.
#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "engine/check/checks.h"
#include "kernels/runtime/buffer.h"
#include "kernels/runtime/random.h"
#include "sharding/collectives/host_round.h"

namespace shoal {
namespace {

using PatternWords = std::vector<int32_t>;

// Libraries choose their algorithm by the size.
constexpr std::array<int64_t, 3> kSumCounts = {1, 1003, (1 << 19) + 1};

void AppendPattern(uint64_t key, int64_t count, PatternWords& words) {
  for (int64_t i = 0; i < count; ++i) words.push_back(static_cast<int32_t>(Mix(key + i)));
}

PatternWords Pattern(uint64_t key, int64_t count) {
  PatternWords words;
  AppendPattern(key, count, words);
  return words;
}

// One rank's side of an all-to-all with uneven messages. In three rounds, each is empty once.
struct PatternExchange {
  PatternExchange(const World& world, int round, bool inside_node) {
    const int64_t most_units = std::clamp<int64_t>((1 << 18) / world.size(), 1, 1 << 15);
    const Topology& topology = world.topology();
    const auto append = [&](int from, int to, PatternWords& words) -> int64_t {
      if (inside_node && topology.node_of(from) != topology.node_of(to)) return 0;
      if ((from + 2 * to + round) % 3 == 0) return 0;
      const uint64_t key = RandomBits(round, from, to);
      const auto bytes = static_cast<int64_t>(1 + key % most_units) * kMessageAlignment;
      AppendPattern(key, bytes / sizeof(int32_t), words);
      return bytes;
    };
    for (int peer = 0; peer < world.size(); ++peer) {
      send_bytes.push_back(append(world.rank(), peer, sent));
      receive_bytes.push_back(append(peer, world.rank(), expected));
    }
  }

  std::string Fault(const char* what, const PatternWords& received) const {
    const auto wrong = std::ranges::mismatch(expected, received).in1;
    if (wrong == expected.end()) return "";
    int peer = 0;
    for (int64_t byte = (wrong - expected.begin()) * sizeof(int32_t);
         byte >= receive_bytes[peer];) {
      byte -= receive_bytes[peer++];
    }
    return Cat(what, " gave wrong bytes in the message from rank ", peer);
  }

  PatternWords sent;
  PatternWords expected;
  std::vector<int64_t> send_bytes;
  std::vector<int64_t> receive_bytes;
};
constexpr int kPatternRounds = 3;

// Its methods return this rank's fault, or an empty text. They go on after one, as the others do.
class CollectiveVerifier {
 public:
  CollectiveVerifier(Cluster& cluster, Stream& stream)
      : world_(cluster.world),
        device_(*cluster.device),
        stream_(stream),
        transfer_(cluster.collectives->NewTransfer(kWhat)) {}

  std::string HostAllGather() const {
    bool right = true;
    for (const int64_t count : {1, 1000}) {
      right &= world_.AllGather<int32_t>(OwnPart(0, count)) == AllParts(0, count);
    }
    return right ? "" : "MPI's all-gather gave wrong bytes";
  }

  std::string HostBroadcast() const {
    bool right = true;
    for (const int root : {0, world_.size() - 1}) {
      const PatternWords expected = Pattern(Mix(root), root == 0 ? 1 << 18 : 3);
      PatternWords words = world_.rank() == root ? expected : PatternWords();
      world_.Broadcast(words, root);
      right &= words == expected;
    }
    return right ? "" : "MPI's broadcast gave wrong bytes";
  }

  // As in a step, other collectives run while the round is under way.
  absl::StatusOr<std::string> BackgroundRound() const {
    SHOAL_ASSIGN_OR_RETURN(const auto round, HostRound::Open(world_));
    bool right = true;
    for (const int count : {1, 30, 2000}) {
      round->Start({OwnPart(count, 8), OwnPart(count + 1, count)});
      world_.Barrier();
      const RoundValues all = round->Finish();
      right &= all.report == AllParts(count, 8) && all.counts == AllParts(count + 1, count);
    }
    return right ? "" : "MPI's all-gather gave wrong bytes on a second thread";
  }

  std::string HostAllToAll() const {
    std::string fault;
    for (int round = 0; round < kPatternRounds; ++round) {
      PatternExchange pattern(world_, round, /*inside_node=*/false);
      PatternWords received(pattern.expected.size());
      world_.AllToAll({pattern.sent.data(), pattern.send_bytes},
                      {received.data(), pattern.receive_bytes});
      if (fault.empty()) fault = pattern.Fault("MPI's all-to-all", received);
    }
    return fault;
  }

  absl::StatusOr<std::string> DeviceAllToAll(bool inside_node) {
    std::string fault;
    for (int round = 0; round < kPatternRounds; ++round) {
      const PatternExchange pattern(world_, round, inside_node);
      const Wait wait(world_, kWhat);
      Buffer<int32_t> sent;
      Buffer<int32_t> arrivals;
      SHOAL_RETURN_IF_ERROR(sent.Assign(device_, stream_, pattern.sent));
      SHOAL_RETURN_IF_ERROR(arrivals.Allocate(device_, std::ssize(pattern.expected)));
      const AllToAll exchange = {.send = {sent.data(), pattern.send_bytes},
                                 .receive = {arrivals.data(), pattern.receive_bytes},
                                 .inside_node = inside_node};
      SHOAL_ASSIGN_OR_RETURN(const PatternWords received, RunAndRead(exchange, arrivals));
      if (!fault.empty()) continue;
      fault =
          pattern.Fault(inside_node ? "the all-to-all inside a node" : "the all-to-all", received);
    }
    return fault;
  }

  // The terms are small integers, so a sum is exact in any order.
  absl::StatusOr<std::string> Reduction(bool maximum) {
    constexpr int kKinds = 1021;  // Positions of one kind have the same terms.
    const auto term = [](int rank, uint64_t kind) {
      return static_cast<float>(RandomBits(kind, rank) % 1024) - 512;
    };
    std::array<float, kKinds> expected = {};
    for (int kind = 0; kind < kKinds; ++kind) {
      float& value = expected[kind] = term(0, kind);
      for (int rank = 1; rank < world_.size(); ++rank) {
        value = maximum ? std::max(value, term(rank, kind)) : value + term(rank, kind);
      }
    }
    bool right = true;
    for (const int64_t count : kSumCounts) {
      std::vector<float> values(count);
      for (int64_t i = 0; i < count; ++i) values[i] = term(world_.rank(), Mix(i) % kKinds);
      SHOAL_ASSIGN_OR_RETURN(values, Reduce(values, maximum));
      for (int64_t i = 0; i < count; ++i) right &= values[i] == expected[Mix(i) % kKinds];
    }
    return right ? "" : Cat("the all-reduce gave a wrong ", maximum ? "maximum" : "sum");
  }

  // The terms are inexact, so the order of a sum shows in its bits.
  absl::StatusOr<std::string> RepeatedSum() {
    bool repeats = true;
    bool is_as_on_first = true;
    for (const int64_t count : kSumCounts) {
      std::vector<float> terms(count);
      const uint64_t key = Mix(world_.rank());
      for (int64_t i = 0; i < count; ++i) terms[i] = UnitFloat(Mix(key + i)) / 3;
      std::array<uint64_t, 3> digests = {};
      for (uint64_t& digest : digests) {
        SHOAL_ASSIGN_OR_RETURN(const std::vector<float> sums, Reduce(terms, /*maximum=*/false));
        for (const float sum : sums) digest = Mix(digest ^ std::bit_cast<uint32_t>(sum));
        repeats &= digest == digests[0];
      }
      is_as_on_first &= world_.AllGatherOne(digests[0]).front() == digests[0];
    }
    if (!repeats)
      return "the same all-reduce gave other bits when repeated, so runs will not repeat";
    return is_as_on_first ? ""
                          : "the all-reduce gave other bits than on rank 0, so the ranks' dense "
                            "layers would drift apart";
  }

 private:
  static constexpr char kWhat[] = "the transfers of the check";

  PatternWords OwnPart(uint64_t seed, int64_t count) const {
    return Pattern(RandomBits(seed, world_.rank()), count);
  }
  PatternWords AllParts(uint64_t seed, int64_t count) const {
    PatternWords words;
    for (int rank = 0; rank < world_.size(); ++rank) {
      AppendPattern(RandomBits(seed, rank), count, words);
    }
    return words;
  }

  template <typename Operation, typename T>
  absl::StatusOr<std::vector<T>> RunAndRead(const Operation& operation, const Buffer<T>& result) {
    std::vector<T> values(result.size());
    transfer_->Start(stream_, std::span(&operation, 1));
    transfer_->Finish(stream_);
    stream_.Copy(values.data(), result.data(), result.size());
    SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
    return values;
  }

  absl::StatusOr<std::vector<float>> Reduce(const std::vector<float>& terms, bool maximum) {
    const Wait wait(world_, kWhat);
    Buffer<float> values;
    SHOAL_RETURN_IF_ERROR(values.Assign(device_, stream_, terms));
    return RunAndRead(AllReduce{values.data(), values.size(), maximum}, values);
  }

  const World& world_;
  Device& device_;
  Stream& stream_;
  std::unique_ptr<Transfer> transfer_;
};

}  // namespace

absl::StatusOr<bool> VerifyCollectives(Cluster& cluster, Findings& findings) {
  const Wait wait(cluster.world, "the device to run the check");
  SHOAL_ASSIGN_OR_RETURN(const auto stream,
                         cluster.world.Agree(cluster.device->NewStream(Priority::kLow)));
  CollectiveVerifier verifier(cluster, *stream);
  bool intact = findings.Judge("host_all_gather", verifier.HostAllGather());
  intact &= findings.Judge("host_broadcast", verifier.HostBroadcast());
  SHOAL_ASSIGN_OR_RETURN(std::string fault, verifier.BackgroundRound());
  intact &= findings.Judge("host_round", fault);
  if (cluster.world.size() > 1) {
    intact &= findings.Judge("host_all_to_all", verifier.HostAllToAll());
    for (const bool inside_node : {false, true}) {
      SHOAL_ASSIGN_OR_RETURN(fault, verifier.DeviceAllToAll(inside_node));
      intact &= findings.Judge(inside_node ? "all_to_all_inside_node" : "all_to_all", fault);
    }
  }
  for (const bool maximum : {false, true}) {
    SHOAL_ASSIGN_OR_RETURN(fault, verifier.Reduction(maximum));
    findings.Judge(maximum ? "all_reduce_maximum" : "all_reduce_sum", fault);
  }
  SHOAL_ASSIGN_OR_RETURN(fault, verifier.RepeatedSum());
  findings.Judge("all_reduce_repeats", fault);
  return intact;
}

}  // namespace shoal
