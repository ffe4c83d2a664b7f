// Reads and replaces what the index of one shard holds, in a form that knows no plan and no rows.
#pragma once

#include <span>
#include <vector>

#include "kernels/keyed/key_layout.h"
#include "kernels/runtime/device.h"
#include "kernels/tables/embedding.h"
#include "sharding/table_spec.h"

namespace shoal {

// Refuses what ReplaceSketch would.
absl::Status CheckSketch(const IdSketch& sketch);

// Each call waits for its stream, and no batch may be in flight.
struct KeyedShard {
  static constexpr int64_t kNoRow = -1;

  int table = 0;
  TableView view;  // Its rows. Write any cache back before reading them, and reload it afterwards.
  KeyedView index;

  // The shard has the keys from first_key() to last_key(), if they are hashes.
  uint64_t first_key() const;
  uint64_t last_key() const;

  absl::StatusOr<HeldKeys> ReadKeys(Stream& stream) const;
  // Forgets all keys, and takes these, which must be distinct. Returns the row of each, whose
  // values and state the caller then sets. A key gets kNoRow if it is another shard's, if it has
  // expired, or if its partition is filled by keys that would be evicted after it.
  absl::StatusOr<std::vector<int64_t>> ReplaceKeys(Stream& stream, std::span<const uint64_t> keys,
                                                   std::span<const uint32_t> idle_steps) const;

  absl::StatusOr<IdSketch> ReadSketch(Stream& stream) const;
  // Forgets all counts, and takes these, which may be of a table with other rows or another
  // min_count. None becomes lower. Cells that are wholly another shard's are passed over.
  absl::Status ReplaceSketch(Stream& stream, const IdSketch& sketch) const;

  // See CountKeys in kernels/keyed/count_keys.h, which does not wait.
  absl::StatusOr<KeyCounts> ReadCounts(Device& device, Stream& stream) const;
};

}  // namespace shoal
