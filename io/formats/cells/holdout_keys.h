// A holdout by column gives each row a key, and holds out those whose key reaches a threshold.
// Under `from` the key is the row's time. Under `share` it is 1 for a held-out group, and else 0.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "io/formats/cells/times.h"
#include "io/formats/cells/value_rules.h"

namespace shoal {

using HoldoutKey = __int128_t;
// These two lie below every time, so their rows go to training.
inline constexpr HoldoutKey kKeyOfEmptyCell = -(HoldoutKey{1} << 126);
inline constexpr HoldoutKey kKeyOfBadRow = kKeyOfEmptyCell - 1;

struct RecordKeys {
  std::vector<HoldoutKey> keys;
  bool is_constant = false;  // All rows of the file have one key, as under a partition folder.
};

// Returns the time of a rule that has `from`.
absl::StatusOr<EventTime> ParseHoldoutStart(const HoldoutRule& rule);

class HoldoutKeyReader {
 public:
  // Follows spec.sifted_by, whose `from` must be readable. `spec` outlives the reader.
  explicit HoldoutKeyReader(const DataSpec& spec);

  absl::StatusOr<HoldoutKey> KeyOf(std::string_view cell, DecimalMark mark) const;
  bool IsHeldOut(HoldoutKey key) const { return key >= start_.value; }

 private:
  const HoldoutRule& rule_;
  const ValueRules rules_;
  const std::optional<bool> day_first_;
  const EventTime start_;
};

}  // namespace shoal
