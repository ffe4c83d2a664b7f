// Times operations one at a time, by reading the device's clock between them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/profile/instruments.h"
#include "kernels/profile/work.h"
#include "kernels/runtime/buffer.h"

namespace shoal {

struct TimedWork {
  std::string phase;
  KernelWork work;  // Its bytes include those of its runs.
  double ms = 0;
};

class Profiler {
 public:
  Profiler(Device& device, Stream& stream) : device_(device), stream_(stream) {}

  // All such streams queue their work on the profiler's own, so nothing overlaps. They capture no
  // graphs and record no events.
  std::unique_ptr<Stream> NewStream();

  // Captures `enqueue`, which launches on those streams, as one more part of the profile. It must
  // have run before, so that it allocates nothing.
  absl::Status Capture(std::function<void()> enqueue);
  // Runs all parts back to back, and returns their work in order.
  absl::StatusOr<std::vector<TimedWork>> Run();

  void Account(KernelWork work);
  void BeginPhase(const char* phase) { phase_ = phase; }

 private:
  struct Part {
    std::function<void()> enqueue;
    Graph graph;
    Buffer<ClockReading> readings;
    std::vector<TimedWork> works;
  };

  void Replay(Part& part);

  Device& device_;
  Stream& stream_;
  std::vector<Part> parts_;
  Part* open_ = nullptr;  // The part being enqueued.
  const char* phase_ = "";
};

}  // namespace shoal
