// Drives the collectives under mpirun, for test_transfers.py: run_transfers cpu|cuda SCENARIO [N].
// Each rank prints how many bytes and sums it has found right.
#include <array>
#include <cmath>
#include <csignal>
#include <iostream>
#include <numeric>
#include <random>

#include "kernels/runtime/buffer.h"
#include "sharding/collectives/collectives.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {
namespace {

using Sizes = std::vector<std::vector<int64_t>>;  // By sender, then receiver.

struct Rank {
  const World& world;
  Device& device;
  Stream& stream;
  Collectives& collectives;
  int64_t right_bytes = 0;
  int64_t right_sums = 0;
};

void Require(const absl::Status& status) {
  if (!status.ok()) std::cerr << status << "\n";
  SHOAL_CHECK(status.ok());
}

template <typename T>
void Upload(Rank& rank, Buffer<T>& buffer, const std::vector<T>& values) {
  Require(buffer.Assign(rank.device, rank.stream, values));
}

template <typename T>
std::vector<T> Download(Rank& rank, const Buffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  const Wait wait(rank.world, "a transfer to arrive");
  rank.stream.Copy(values.data(), buffer.data(), buffer.size());
  Require(rank.stream.Synchronize());
  return values;
}

// Does not repeat at any power of two, so a misplaced chunk shows.
uint8_t ByteAt(uint64_t message, uint64_t position) {
  const uint64_t mixed = ((message << 40) + position) * 0x9E3779B97F4A7C15;
  return ((mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9) >> 56;
}

class CheckedExchange {
 public:
  CheckedExchange(Rank& rank, const Sizes& sizes, uint64_t seed)
      : rank_(rank), seed_(seed), send_bytes_(sizes[rank.world.rank()]) {
    std::vector<uint8_t> bytes(std::reduce(send_bytes_.begin(), send_bytes_.end()));
    uint8_t* next = bytes.data();
    for (int peer = 0; peer < rank.world.size(); ++peer) {
      const uint64_t message = Message(rank.world.rank(), peer);
      for (int64_t i = 0; i < send_bytes_[peer]; ++i) *next++ = ByteAt(message, i);
      receive_bytes_.push_back(sizes[peer][rank.world.rank()]);
    }
    Upload(rank, send_, bytes);
    Require(
        receive_.Allocate(rank.device, std::reduce(receive_bytes_.begin(), receive_bytes_.end())));
  }

  AllToAll operation(bool inside_node = false) const {
    return {{send_.data(), send_bytes_}, {receive_.data(), receive_bytes_}, inside_node};
  }

  void Check() const {
    const std::vector<uint8_t> bytes = Download(rank_, receive_);
    const uint8_t* next = bytes.data();
    for (int peer = 0; peer < rank_.world.size(); ++peer) {
      const uint64_t message = Message(peer, rank_.world.rank());
      for (int64_t i = 0; i < receive_bytes_[peer]; ++i) SHOAL_CHECK(*next++ == ByteAt(message, i));
    }
    rank_.right_bytes += std::ssize(bytes);
  }

 private:
  uint64_t Message(int from, int to) const { return (seed_ * 16 + from) * 16 + to; }

  Rank& rank_;
  uint64_t seed_;
  std::vector<int64_t> send_bytes_;
  std::vector<int64_t> receive_bytes_;
  Buffer<uint8_t> send_;  // Null when empty.
  Buffer<uint8_t> receive_;
};

class CheckedSum {
 public:
  CheckedSum(Rank& rank, int64_t count) : rank_(rank) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = Term(rank.world.rank(), i);
    Upload(rank, values_, values);
  }

  AllReduce operation() const { return {values_.data(), values_.size()}; }

  void Check() const {
    const std::vector<float> sums = Download(rank_, values_);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      double exact = 0;
      for (int peer = 0; peer < rank_.world.size(); ++peer) exact += Term(peer, i);
      SHOAL_CHECK(std::abs(sums[i] - exact) <= 1e-6 * exact);
    }
    std::vector<float> first = sums;
    rank_.world.Broadcast(first, 0);
    SHOAL_CHECK(sums == first);
    rank_.right_sums += std::ssize(sums);
  }

 private:
  // Inexact, so that the order of a sum shows in its bits.
  static float Term(int rank, int64_t i) { return static_cast<float>(ByteAt(rank, i)) / 7; }

  Rank& rank_;
  Buffer<float> values_;
};

// Half are empty, and the others range from a byte to 512 KiB.
int64_t DrawSize(std::mt19937& random) {
  if (random() % 2 == 0) return 0;
  const uint32_t limit = 1U << (random() % 20);
  return 1 + static_cast<int64_t>(random() % limit);
}

Sizes DrawSizes(int ranks, std::mt19937& random, const Topology* inside_nodes = nullptr) {
  Sizes sizes(ranks, std::vector<int64_t>(ranks));
  const auto idle = static_cast<int>(random() % (ranks + 1));
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      const bool apart = inside_nodes && inside_nodes->node_of(from) != inside_nodes->node_of(to);
      sizes[from][to] = from == idle || to == idle || apart ? 0 : DrawSize(random);
    }
  }
  return sizes;
}

// Three transfers are under way at once, and each rank finishes them in an order of its own.
void RunRandom(Rank& rank, int64_t rounds) {
  std::mt19937 shared(1);
  std::mt19937 own(rank.world.rank());
  const int ranks = rank.world.size();
  const std::array transfers = {rank.collectives.NewTransfer("the first exchange"),
                                rank.collectives.NewTransfer("the sums"),
                                rank.collectives.NewTransfer("the second exchange")};
  for (int64_t round = 0; round < rounds; ++round) {
    const std::array exchanges = {
        CheckedExchange(rank, DrawSizes(ranks, shared), 3 * round),
        CheckedExchange(rank, DrawSizes(ranks, shared), 3 * round + 1),
        CheckedExchange(rank, DrawSizes(ranks, shared, &rank.world.topology()), 3 * round + 2)};
    const std::array sums = {CheckedSum(rank, DrawSize(shared)),
                             CheckedSum(rank, DrawSize(shared))};
    transfers[0]->Start(rank.stream,
                        std::array{exchanges[0].operation(), exchanges[1].operation()});
    transfers[1]->Start(rank.stream, std::array{sums[0].operation(), sums[1].operation()});
    transfers[2]->Start(rank.stream, std::array{exchanges[2].operation(/*inside_node=*/true)});
    std::array order = {0, 1, 2};
    std::ranges::shuffle(order, own);
    for (const int transfer : order) transfers[transfer]->Finish(rank.stream);
    for (const CheckedExchange& exchange : exchanges) exchange.Check();
    for (const CheckedSum& sum : sums) sum.Check();
  }
}

void RunOne(Rank& rank, const auto& checked) {
  const std::unique_ptr<Transfer> transfer = rank.collectives.NewTransfer("the transfer");
  transfer->Start(rank.stream, std::array{checked.operation()});
  transfer->Finish(rank.stream);
  checked.Check();
}

// Rank 0 sends `bytes` to rank 1, and every other message is 5 bytes.
void RunLong(Rank& rank, int64_t bytes) {
  Sizes sizes(rank.world.size(), std::vector<int64_t>(rank.world.size(), 5));
  sizes[0][1] = bytes;
  RunOne(rank, CheckedExchange(rank, sizes, 0));
}

// Ranks 0 and 1 swap a message inside their node, and the others only wait for them.
void RunInsideNode(Rank& rank) {
  Sizes sizes(rank.world.size(), std::vector<int64_t>(rank.world.size()));
  sizes[0][1] = sizes[1][0] = 5;
  const CheckedExchange exchange(rank, sizes, 0);
  const std::unique_ptr<Transfer> transfer = rank.collectives.NewTransfer("the transfer");
  transfer->Start(rank.stream, std::array{exchange.operation(/*inside_node=*/true)});
  transfer->Finish(rank.stream);
  exchange.Check();
  rank.world.Barrier();
}

// In step 7, rank 1 does what `scenario` says while the others wait for its message.
void RunMishap(Rank& rank, const std::string& scenario) {
  RunLong(rank, 5);
  rank.world.SetStep(7);
  rank.world.Barrier();
  if (rank.world.rank() == 1) {
    if (scenario == "die") std::raise(SIGKILL);
    std::vector<int64_t> bytes(rank.world.size() + 1);
    bytes.back() = 1;  // For a rank that does not exist.
    Buffer<uint8_t> data;
    Require(data.Allocate(rank.device, 1));
    rank.collectives.NewTransfer("the wrong transfer")
        ->Start(rank.stream, std::array{AllToAll{.send = {data.data(), bytes}}});
  }
  rank.world.topology().has_two_levels() ? RunInsideNode(rank) : RunLong(rank, 5);
}

void Main(bool cuda, const std::string& scenario, int64_t count) {
  const std::unique_ptr<World> world = World::Join(std::make_unique<Watchdog>(
      [](const std::string& message) { std::cerr << "shoal: error: " + message + "\n"; }));
  const std::unique_ptr<Device> device =
      cuda ? OpenCudaDevice(world->local_rank() % CountCudaDevices().value()).value()
           : OpenCpuDevice(1);
  const std::unique_ptr<Stream> stream = device->NewStream(Priority::kLow).value();
  const std::unique_ptr<Collectives> collectives = OpenCollectives(*world, *device).value();
  Rank rank = {*world, *device, *stream, *collectives};
  if (scenario == "random") {
    RunRandom(rank, count);
  } else if (scenario == "long") {
    RunLong(rank, count);
  } else if (scenario == "sum") {
    RunOne(rank, CheckedSum(rank, count));
  } else {
    SHOAL_CHECK(scenario == "die" || scenario == "misaddress");
    RunMishap(rank, scenario);
  }
  std::cout << Cat(world->rank(), " ", rank.right_bytes, " ", rank.right_sums, "\n") << std::flush;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc >= 3);
  shoal::Main(std::string_view(argv[1]) == "cuda", argv[2], argc > 3 ? std::stoll(argv[3]) : 0);
}
