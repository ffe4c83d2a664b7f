// Reads when something happened: a number, or a date with or without a time of day.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/formats/cells/values.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Times count in units of 10^-18, which holds any 64-bit integer and any nanosecond exactly.
inline constexpr int64_t kTimeScale = 1'000'000'000'000'000'000;

struct EventTime {
  __int128_t value = 0;  // For a date, this is the seconds since 1970 in UTC.
  bool is_date = false;
};

bool IsMissingTime(std::string_view text);

// docs/data.md lists the spellings. One such as 01/02/2024 is refused without `day_first`.
absl::StatusOr<EventTime> ParseEventTime(std::string_view text, DecimalMark mark,
                                         std::optional<bool> day_first);

// Whether the day comes first, where `text` is a date that can be read in only one of both orders.
std::optional<bool> ShowsDayFirst(std::string_view text);

// As a plain number, or in ISO 8601. ParseEventTime reads it back exactly.
std::string SpellEventTime(const EventTime& time);

}  // namespace shoal
