#include "io/formats/columnar/spelling.h"

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "kernels/runtime/status.h"

namespace shoal {

namespace {

// A holdout by time spells each row's, for which StrFormat is too slow.
void AppendTwoDigits(char mark, int64_t number, std::string& text) {
  text += {mark, static_cast<char>('0' + number / 10), static_cast<char>('0' + number % 10)};
}

}  // namespace

std::string SpellDate(int64_t days) {
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  const int year{date.year()};
  std::string text = year >= 1000 ? std::to_string(year) : absl::StrFormat("%04d", year);
  AppendTwoDigits('-', unsigned{date.month()}, text);
  AppendTwoDigits('-', unsigned{date.day()}, text);
  return text;
}

std::string SpellTime(int64_t ticks, int64_t ticks_per_second) {
  constexpr int64_t kSecondsPerDay = 86'400;
  const int64_t per_day = kSecondsPerDay * ticks_per_second;
  const int64_t of_day = (ticks % per_day + per_day) % per_day;
  const int64_t second = of_day / ticks_per_second;
  std::string text = SpellDate(ticks / per_day - (ticks % per_day < 0 ? 1 : 0));
  AppendTwoDigits(' ', second / 3600, text);
  AppendTwoDigits(':', second / 60 % 60, text);
  AppendTwoDigits(':', second % 60, text);
  if (of_day % ticks_per_second == 0) return text;
  std::string fraction = std::to_string(ticks_per_second + of_day % ticks_per_second);
  fraction[0] = '.';
  return text += fraction;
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
