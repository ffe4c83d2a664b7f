// The text of typed values that are neither plain numbers nor text. Ids are hashed from it, so it
// is the same in all formats and must not change.
#pragma once

#include <arrow/util/decimal.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

// Both count from 1970. A time is in UTC, with a fraction only where there is one.
std::string SpellDate(int64_t days);
std::string SpellTime(int64_t ticks, int64_t ticks_per_second);

// A whole one as an integer, since databases hand out ids as decimal(38, 10).
std::string SpellDecimal(const arrow::Decimal256& number, int scale);

// `bytes` has 16.
std::string SpellUuid(std::string_view bytes);

}  // namespace shoal
