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

// Reads a number, or a date such as 2024-01-31, 2024/1/31, 2024-01, 31.01.2024, 31 Jan 2024,
// Jan 31, 2024 or 31-Jan-2024. A time of day and a zone may follow, also as in 20240131T123059 and
// 31/Jan/2024:12:30:59. A date such as 01/02/2024 is refused without `day_first`.
absl::StatusOr<EventTime> ParseEventTime(std::string_view text, DecimalMark mark,
                                         std::optional<bool> day_first);

// Whether the day comes first, where `text` is a date that can be read in only one of both orders.
std::optional<bool> ShowsDayFirst(std::string_view text);

// As a plain number, or in ISO 8601. ParseEventTime reads it back exactly.
std::string SpellEventTime(const EventTime& time);

}  // namespace shoal
