#include "io/formats/columnar/spelling.h"

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "kernels/runtime/status.h"

namespace shoal {

std::string SpellDate(int64_t days) {
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  return absl::StrFormat("%04d-%02u-%02u", int{date.year()}, unsigned{date.month()},
                         unsigned{date.day()});
}

std::string SpellTime(int64_t ticks, int64_t ticks_per_second) {
  constexpr int64_t kSecondsPerDay = 86'400;
  const int64_t per_day = kSecondsPerDay * ticks_per_second;
  const int64_t of_day = (ticks % per_day + per_day) % per_day;
  const int64_t second = of_day / ticks_per_second;
  std::string text = absl::StrFormat("%s %02d:%02d:%02d",
                                     SpellDate(ticks / per_day - (ticks % per_day < 0 ? 1 : 0)),
                                     second / 3600, second / 60 % 60, second % 60);
  if (of_day % ticks_per_second == 0) return text;
  return Cat(text, ".", Cat(ticks_per_second + of_day % ticks_per_second).substr(1));
}

std::string SpellDecimal(const arrow::Decimal256& number, int scale) {
  if (scale < 0 || scale > arrow::Decimal256::kMaxScale) return number.ToString(scale);
  const arrow::Decimal256 whole = number.ReduceScaleBy(scale, /*round=*/false);
  return whole.IncreaseScaleBy(scale) == number ? whole.ToIntegerString() : number.ToString(scale);
}

std::string SpellUuid(std::string_view bytes) {
  std::string hex = absl::BytesToHexString(ToAbsl(bytes));
  for (const size_t dash : {20, 16, 12, 8}) hex.insert(dash, 1, '-');
  return hex;
}

}  // namespace shoal
