#include "kernels/profile/profiler.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// A part starts with this many readings in a row, which show what one costs.
constexpr int64_t kIdleReadings = 9;
constexpr int64_t kMostReadings = 1 << 16;

class ProfiledStream final : public Stream {
 public:
  ProfiledStream(Profiler& profiler, Stream& stream) : profiler_(profiler), stream_(stream) {}
  ~ProfiledStream() override { stream_.SpareMultiprocessors(0); }

  Profiler& profiler() { return profiler_; }

  void CopyBytes(void* to, const void* from, int64_t bytes) override {
    stream_.CopyBytes(to, from, bytes);
  }
  void ZeroBytes(void* to, int64_t bytes) override { stream_.ZeroBytes(to, bytes); }
  void Record(Event& /*event*/) override {}
  void Wait(const Event& /*event*/) override {}
  void WaitFor(Stream& /*other*/) override {}
  void Replay(Graph& /*graph*/, absl::FunctionRef<void()> enqueue) override { enqueue(); }
  absl::Status Synchronize() override { return stream_.Synchronize(); }
  void SpareMultiprocessors(int count) override { spared_ = count; }
  // The real stream is shared, so it gets this one's setting before each launch.
  CudaQueue* cuda_queue() override {
    stream_.SpareMultiprocessors(spared_);
    return stream_.cuda_queue();
  }
  Tuner* tuner() const override { return stream_.tuner(); }

 private:
  Profiler& profiler_;
  Stream& stream_;
  int spared_ = 0;
};

double MillisecondsBefore(const std::vector<ClockReading>& readings, size_t index) {
  return static_cast<double>(readings[index].nanoseconds - readings[index - 1].nanoseconds) / 1e6;
}

}  // namespace

void Account(Stream& stream, absl::FunctionRef<KernelWork()> describe) {
  if (auto* own = dynamic_cast<ProfiledStream*>(&stream)) own->profiler().Account(describe());
}

void BeginPhase(Stream& stream, const char* phase) {
  if (auto* own = dynamic_cast<ProfiledStream*>(&stream)) own->profiler().BeginPhase(phase);
}

std::unique_ptr<Stream> Profiler::NewStream() {
  return std::make_unique<ProfiledStream>(*this, stream_);
}

absl::Status Profiler::Capture(std::function<void()> enqueue) {
  Part& part = parts_.emplace_back();
  part.enqueue = std::move(enqueue);
  SHOAL_RETURN_IF_ERROR(part.readings.Allocate(device_, kMostReadings));
  Replay(part);
  SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
  if (kIdleReadings + std::ssize(part.works) <= kMostReadings) return absl::OkStatus();
  return BadInput("a step of ", part.works.size(), " operations is too long to profile");
}

void Profiler::Replay(Part& part) {
  stream_.Replay(part.graph, [&] {
    for (int i = 0; i < kIdleReadings; ++i) stream_.Launch(ReadClock{part.readings.data() + i});
    part.works.clear();
    open_ = &part;
    part.enqueue();
    open_ = nullptr;
  });
}

void Profiler::Account(KernelWork work) {
  if (open_ == nullptr) return;
  const int64_t index = kIdleReadings + std::ssize(open_->works);
  if (index < kMostReadings) {
    stream_.Launch(ReadClock{open_->readings.data() + index, work.first_run, work.end_run});
  }
  open_->works.push_back({phase_, std::move(work)});
}

absl::StatusOr<std::vector<TimedWork>> Profiler::Run() {
  for (Part& part : parts_) Replay(part);
  std::vector<TimedWork> all;
  for (const Part& part : parts_) {
    std::vector<ClockReading> readings(kIdleReadings + part.works.size());
    stream_.Copy(readings.data(), part.readings.data(), std::ssize(readings));
    SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
    double idle = 0;  // The first gap is left out: it may have waited for the host.
    for (int i = 2; i < kIdleReadings; ++i) {
      idle += MillisecondsBefore(readings, i) / (kIdleReadings - 2);
    }
    size_t index = kIdleReadings;
    for (TimedWork timed : part.works) {
      timed.ms = std::max(0.0, MillisecondsBefore(readings, index) - idle);
      timed.work.bytes += timed.work.bytes_per_run * static_cast<double>(readings[index++].runs);
      all.push_back(std::move(timed));
    }
  }
  return all;
}

}  // namespace shoal
