// Reads the counters of this rank's keyed shards while steps run. As with CacheProbe, their copy is
// queued between two steps and looked at once a later step has finished.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "engine/config/config.h"
#include "engine/telemetry/readings.h"
#include "kernels/runtime/buffer.h"
#include "sharding/keyed/keyed_shard.h"

namespace shoal {

class KeyProbe {
 public:
  using Clock = std::chrono::steady_clock;

  // `steps` is the stream on which steps follow one another. Without `counts_keys`, KeyCounts::keys
  // stays 0, which spares a table with a ttl a pass over its index.
  absl::Status Open(const Config& config, Device& device, Stream& steps,
                    std::vector<KeyedShard> shards, bool counts_keys);

  // These calls follow Telemetry's.
  void Submitting(int64_t step, Clock::time_point now);
  // Replaces `tables` if a copy has arrived.
  void Finished(int64_t step, std::shared_ptr<const std::vector<KeyReadings>>& tables);

 private:
  const Config* config_ = nullptr;
  Stream* stream_ = nullptr;
  std::vector<KeyedShard> shards_;  // Without those of wide parts, and table after table.
  Buffer<KeyCounts> counted_;       // Empty without `counts_keys`.
  Buffer<KeyCounts> copies_;
  std::optional<int64_t> copied_before_;
  Clock::duration period_ = {};
  Clock::time_point due_;
};

}  // namespace shoal
