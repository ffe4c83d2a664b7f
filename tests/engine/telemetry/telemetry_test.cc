// The parts of the telemetry that no run on a CPU can show.
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "engine/telemetry/exchange_timer.h"
#include "engine/telemetry/readings.h"
#include "sharding/exchange/wire.h"

namespace shoal {
namespace {

TEST(LatestTest, ReadersSeeWholeValuesInOrder) {
  using Value = std::array<int, 256>;
  constexpr int kLast = 200'000;
  Latest<Value> latest;
  const auto read = [&] {
    for (int seen = 0; seen < kLast;) {
      const Value value = latest.Read();
      ASSERT_EQ(std::ranges::count(value, value[0]), std::ssize(value));
      ASSERT_GE(value[0], seen);
      seen = value[0];
    }
  };
  const std::jthread first(read);
  const std::jthread second(read);
  Value value;
  for (int i = 1; i <= kLast; ++i) {
    value.fill(i);
    latest.Write(value);
  }
}

// Its copy stands still while it is being read.
struct SlowToRead {
  SlowToRead() = default;
  SlowToRead(const SlowToRead& other) : number(other.number), gate(other.gate) {
    if (gate == nullptr) return;
    *gate = 1;
    while (*gate == 1) std::this_thread::yield();
  }
  SlowToRead& operator=(const SlowToRead&) = default;

  int number = 0;
  std::atomic<int>* gate = nullptr;
};

TEST(LatestTest, TheWriterGoesOnWhileAReaderIsStuck) {
  std::atomic<int> gate = 0;
  Latest<SlowToRead> latest;
  SlowToRead value;
  value.gate = &gate;
  latest.Write(value);
  std::jthread reader([&] { EXPECT_EQ(latest.Read().number, 0); });
  while (gate == 0) std::this_thread::yield();
  value.gate = nullptr;
  for (value.number = 1; value.number <= 10; ++value.number) latest.Write(value);
  gate = 2;
  reader.join();
  EXPECT_EQ(latest.Read().number, 10);
}

// A GPU whose streams are clocks, and on which a transfer holds a stream up for 2 ms.
struct ClockEvent : Event {
  absl::Status Synchronize() override { return absl::OkStatus(); }
  double MillisecondsSince(const Event& earlier) const override {
    return ms - static_cast<const ClockEvent&>(earlier).ms;
  }
  double ms = 0;
};

struct ClockStream : Stream {
  void Record(Event& event) override {
    static_cast<ClockEvent&>(event).ms = ms;
    ++records;
  }
  void CopyBytes(void*, const void*, int64_t) override {}
  void ZeroBytes(void*, int64_t) override {}
  void Wait(const Event&) override {}
  void WaitFor(Stream&) override {}
  void Replay(Graph&, absl::FunctionRef<void()>) override {}
  absl::Status Synchronize() override { return absl::OkStatus(); }
  CudaQueue* cuda_queue() override { return nullptr; }
  Tuner* tuner() const override { return nullptr; }
  double ms = 0;
  int records = 0;
};

struct ClockDevice : Device {
  std::unique_ptr<Event> NewEvent() override { return std::make_unique<ClockEvent>(); }
  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string description() const override { return ""; }
  int64_t memory_bytes() const override { return 0; }
  absl::StatusOr<std::unique_ptr<Stream>> NewStream(Priority) override { return nullptr; }
  std::unique_ptr<Stream> BorrowStream(void*) override { return nullptr; }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  absl::StatusOr<void*> AllocateZeroed(Memory, int64_t) override { return nullptr; }
  void Release(Memory, void*, int64_t) override {}
};

struct ClockCollectives : Collectives {
  struct Slow : Transfer {
    void Start(Stream&, std::span<const AllToAll>) override {}
    void Start(Stream&, std::span<const AllReduce>) override {}
    void Finish(Stream& stream) override { static_cast<ClockStream&>(stream).ms += 2; }
  };
  std::unique_ptr<Transfer> NewTransfer(const char*) override { return std::make_unique<Slow>(); }
};

TEST(ExchangeTimerTest, OnAGpuCountsOverlappingWaitsOnceAndSamplesFewSteps) {
  ClockDevice device;
  ExchangeTimer timer(std::make_unique<ClockCollectives>(), &device);
  const auto ids = timer.NewTransfer(kIdTransfer);
  const auto other = timer.NewTransfer("another");
  ClockStream stream;
  constexpr int64_t kSamples = 4;
  constexpr int64_t kSteps = 2 + (kSamples - 1) * ExchangeTimer::kStepsPerSample;
  for (int64_t step = 1; step <= kSteps; ++step) {
    timer.Submitting(step, /*runs_a_step=*/step > 1);
    timer.Finished(step - 3);
    // Together from 0 to 3 ms, and from 6 to 8.
    for (const double begin : {1, 6, 0}) {
      stream.ms = static_cast<double>(100 * step) + begin;
      if (step > 1) other->Finish(stream);
    }
    stream.ms += 50;
    ids->Finish(stream);
    timer.Submitted();
  }
  EXPECT_NEAR(timer.seconds(), 0.005 * (kSteps - ExchangeTimer::kStepsPerSample), 1e-9);
  timer.Finished(kSteps);
  EXPECT_NEAR(timer.seconds(), 0.005 * kSteps, 1e-9);
  EXPECT_EQ(stream.records, 6 * kSamples);
}

}  // namespace
}  // namespace shoal
