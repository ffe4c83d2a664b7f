// Each row of a data set may come through here, so digits are read by hand. absl::ParseTime, which
// is many times slower, reads the dates that have a month's name.
#include "io/formats/cells/times.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "io/characters.h"

namespace shoal {
namespace {

constexpr int64_t kSecondsInDay = 86'400;

// The part of a text that is still to be read.
struct TimeText {
  // Takes one character if it is among these, and returns it, or else 0.
  char TakeOneOf(std::string_view characters) {
    if (rest.empty() || std::ranges::find(characters, rest.front()) == characters.end()) return 0;
    const char taken = rest.front();
    rest.remove_prefix(1);
    return taken;
  }

  bool TakeWord(absl::string_view word) {
    if (!absl::StartsWithIgnoreCase(ToAbsl(rest), word)) return false;
    rest.remove_prefix(word.size());
    return true;
  }

  // Takes up to `most` digits, and returns their count.
  template <typename T>
  int TakeDigits(int most, T& number) {
    int count = 0;
    for (number = 0; count < most && count < std::ssize(rest) && IsDigit(rest[count]); ++count) {
      number = 10 * number + (rest[count] - '0');
    }
    rest.remove_prefix(count);
    return count;
  }

  // The digits after a decimal mark, in units of 1 / kTimeScale.
  int64_t TakeFraction() {
    int64_t fraction = 0;
    for (int64_t unit = kTimeScale; !rest.empty() && IsDigit(rest.front()); rest.remove_prefix(1)) {
      fraction += (unit /= 10) * (rest.front() - '0');
    }
    return fraction;
  }

  std::string_view rest;
};

std::optional<__int128_t> ReadPlainDecimal(TimeText text) {
  constexpr int kMostDigits = 19;
  const bool negative = text.TakeOneOf("+-") == '-';
  uint64_t whole = 0;
  if (text.TakeDigits(kMostDigits, whole) == 0) return std::nullopt;
  const int64_t fraction = text.TakeOneOf(".") != 0 ? text.TakeFraction() : 0;
  if (!text.rest.empty()) return std::nullopt;
  const __int128_t value = static_cast<__int128_t>(whole) * kTimeScale + fraction;
  return negative ? -value : value;
}

// The seconds by which a zone is ahead of UTC. It must end the text.
std::optional<int> ReadZone(TimeText text) {
  text.TakeOneOf(" ");
  if (text.TakeOneOf("Zz") == 0 && !text.rest.empty() && !text.TakeWord("UTC")) {
    text.TakeWord("GMT");
  }
  if (text.rest.empty()) return 0;
  const char sign = text.TakeOneOf("+-");
  int hours = 0;
  int minutes = 0;
  if (sign == 0 || text.TakeDigits(2, hours) == 0) return std::nullopt;
  text.TakeOneOf(":");
  text.TakeDigits(2, minutes);
  if (!text.rest.empty() || hours > 23 || minutes > 59) return std::nullopt;
  return (sign == '-' ? -60 : 60) * (60 * hours + minutes);
}

// What follows a date, as the time since that day's start in UTC.
std::optional<__int128_t> ReadTimeOfDay(TimeText text) {
  if (text.rest.empty()) return 0;
  if (text.TakeOneOf("Tt _-") == 0 && !text.TakeWord(", ")) return std::nullopt;
  int hour = 0;
  int minute = 0;
  int second = 0;
  if (text.TakeDigits(2, hour) == 0) return std::nullopt;
  for (int* part : {&minute, &second}) {
    const bool has_colon = text.TakeOneOf(":") != 0;
    const int digits = text.TakeDigits(2, *part);
    if (digits == 1 || (digits == 0 && has_colon)) return std::nullopt;
  }
  const int64_t fraction = text.TakeOneOf(".,") != 0 ? text.TakeFraction() : 0;
  text.TakeOneOf(" ");
  if (const char half = text.TakeOneOf("AaPp"); half != 0) {
    if (text.TakeOneOf("Mm") == 0 || hour < 1 || hour > 12) return std::nullopt;
    hour = hour % 12 + (half == 'P' || half == 'p' ? 12 : 0);
  }
  const std::optional<int> zone = ReadZone(text);
  const int seconds = 3600 * hour + 60 * minute + second;
  if (!zone || minute > 59 || second > 60 || seconds > kSecondsInDay) return std::nullopt;
  return static_cast<__int128_t>(seconds - *zone) * kTimeScale + fraction;
}

// A date in digits. Unless its year comes first or its marks are points, it needs `day_first`.
std::optional<__int128_t> ReadDigitDate(TimeText text, std::optional<bool> day_first) {
  int year = 0;
  int month = 0;
  int day = 1;
  int first = 0;
  const int digits = text.TakeDigits(8, first);
  if (digits == 8) {
    year = first / 10'000;
    month = first / 100 % 100;
    day = first % 100;
  } else {
    const char mark = text.TakeOneOf("-/.");
    const std::string_view same_mark(&mark, 1);
    if (mark == 0 || text.TakeDigits(2, month) == 0) return std::nullopt;
    const bool is_month = digits == 4 && text.rest.empty() && mark != '.';
    if (!is_month && text.TakeOneOf(same_mark) == 0) return std::nullopt;
    if (digits == 4) {
      year = first;
      if (!is_month && text.TakeDigits(2, day) == 0) return std::nullopt;
    } else {
      if (mark == '.' && !day_first) day_first = true;
      if (digits < 1 || digits > 2 || !day_first) return std::nullopt;
      day = *day_first ? first : std::exchange(month, first);
      const int year_digits = text.TakeDigits(4, year);
      // With the day first, 24/01/31 could as well start with its year.
      if (year_digits == 2 && !*day_first) {
        year += year < 69 ? 2000 : 1900;
      } else if (year_digits != 4) {
        return std::nullopt;
      }
    }
  }
  const auto date = std::chrono::year(year) / month / day;
  const std::optional<__int128_t> time = ReadTimeOfDay(text);
  if (!date.ok() || !time) return std::nullopt;
  const int64_t days = std::chrono::sys_days(date).time_since_epoch().count();
  return static_cast<__int128_t>(days * kSecondsInDay) * kTimeScale + *time;
}

std::optional<__int128_t> ReadNamedMonth(std::string_view text) {
  constexpr size_t kLongest = 64;
  constexpr const char* kDates[] = {"%d %b %Y",
                                    "%b %d, %Y",
                                    "%d-%b-%Y",
                                    "%d/%b/%Y",
                                    "%b %d %Y",
                                    "%a, %d %b %Y",
                                    "%a %b %d %H:%M:%S %z %Y",
                                    "%a %b %d %H:%M:%S %Y"};
  if (text.size() > kLongest || std::ranges::none_of(text, absl::ascii_isalpha))
    return std::nullopt;
  // The date ends with its year, which is the first run of just four digits after no sign.
  size_t end = 0;
  for (size_t run = 0; end <= text.size(); ++end) {
    if (end < text.size() && IsDigit(text[end])) {
      ++run;
    } else if (std::exchange(run, 0) == 4 && end > 6 && text[end - 5] != '+' &&
               text.substr(end - 6, 2) != " -") {
      break;
    }
  }
  if (end > text.size()) return std::nullopt;
  std::string after(text.substr(end));
  if (after.starts_with(':')) after[0] = ' ';  // As in a web server's log.
  const std::optional<__int128_t> time = ReadTimeOfDay({after});
  for (const char* format : kDates) {
    absl::Time date;
    if (time && absl::ParseTime(format, ToAbsl(text.substr(0, end)), &date, nullptr)) {
      return static_cast<__int128_t>(absl::ToUnixSeconds(date)) * kTimeScale + *time;
    }
  }
  return std::nullopt;
}

}  // namespace

bool IsMissingTime(std::string_view text) {
  return text.size() <= 4 && (IsMissingNumber(text) || text == "NaT");
}

absl::StatusOr<EventTime> ParseEventTime(std::string_view text, DecimalMark mark,
                                         std::optional<bool> day_first) {
  if (mark != DecimalMark::kComma || !MayGroupThousands(text, '.')) {
    if (const auto number = ReadPlainDecimal({text})) return EventTime{*number};
  }
  if (const auto date = ReadDigitDate({text}, day_first)) return EventTime{*date, true};
  if (const auto date = ReadNamedMonth(text)) return EventTime{*date, true};
  const absl::StatusOr<double> number = ParseNumber(text, mark);
  if (number.ok() && IsDigit(text.back()) && std::abs(*number) < 1e19) {
    // The shortest digits, which are those that the same number has in another spelling.
    char digits[400];
    const char* end =
        std::to_chars(digits, std::end(digits), *number, std::chars_format::fixed).ptr;
    return EventTime{ReadPlainDecimal({{digits, end}}).value_or(0)};
  }
  if (!day_first && (ReadDigitDate({text}, true) || ReadDigitDate({text}, false))) {
    return BadInput(Excerpt(text), " is a date whose day or month may come first; set ",
                    "data.holdout.day_first to true or false");
  }
  return BadInput(Excerpt(text), " is not a time, such as 1706704200, 2024-01-31 or ",
                  "2024-01-31T12:30:00Z");
}

std::optional<bool> ShowsDayFirst(std::string_view text) {
  const bool day_first = ReadDigitDate({text}, true).has_value();
  if (day_first == ReadDigitDate({text}, false).has_value()) return std::nullopt;
  return day_first;
}

std::string SpellEventTime(const EventTime& time) {
  const bool negative = time.value < 0 && !time.is_date;
  const __int128_t value = negative ? -time.value : time.value;
  const auto fraction = static_cast<int64_t>((value % kTimeScale + kTimeScale) % kTimeScale);
  const __int128_t whole = (value - fraction) / kTimeScale;
  std::string decimals = absl::StrFormat(".%018d", fraction);
  decimals.erase(fraction == 0 ? 0 : decimals.find_last_not_of('0') + 1);
  if (!time.is_date) return Cat(negative ? "-" : "", static_cast<uint64_t>(whole), decimals);
  const bool is_midnight = whole % kSecondsInDay == 0 && fraction == 0;
  return absl::FormatTime(is_midnight ? "%E4Y-%m-%d" : "%E4Y-%m-%d %H:%M:%S",
                          absl::FromUnixSeconds(static_cast<int64_t>(whole)), absl::UTCTimeZone()) +
         decimals;
}

}  // namespace shoal
