#include "engine/init/split/split_times.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "engine/init/columns/name_hints.h"
#include "engine/init/split/split_groups.h"
#include "io/characters.h"

namespace shoal {
namespace {

// Each word stands between spaces.
constexpr char kMomentWords[] =
    " timestamp timestamps tstamp stamp ts datetime unixtime eventtime ";
constexpr char kClockWords[] = " time date dt ds at ymd eventdate logdate ";
constexpr char kCycleWords[] = " day hour week month year period t ";
// These may stand beside the others without changing what the column is.
constexpr char kEventWords[] =
    " event log logged request impression click action interaction transaction order rating "
    "review view visit server client local utc unix epoch created ms s sec us ns p partition id "
    "idx index no num number key ";
constexpr char kAttributeWords[] =
    " birth birthday birthdate dob born signup sign register registered registration reg join "
    "joined release released premiere publish published publication launch launched upload "
    "uploaded "
    "founded hire hired install installed expiry expiration expire expires due since first last "
    "prev previous next user customer member account item product movie video article author ";

// What a column's name says, from least to most like the events' time.
enum class TimeName { kAttribute, kNone, kCycle, kMentionsTime, kClock, kMoment };

TimeName ReadTimeName(std::string_view name) {
  const std::vector<std::string> words = WordsOfName(name);
  const auto count = [&](const char* among) {
    return std::ranges::count_if(words, [&](const auto& word) { return IsAmong(word, among); });
  };
  if (count(kAttributeWords) > 0) return TimeName::kAttribute;
  const int64_t moments = count(kMomentWords);
  const int64_t clocks = count(kClockWords);
  const int64_t cycles = count(kCycleWords);
  if (moments + clocks + cycles + count(kEventWords) == std::ssize(words)) {
    if (moments > 0) return TimeName::kMoment;
    if (clocks + cycles > 0) return cycles > 0 ? TimeName::kCycle : TimeName::kClock;
  }
  const auto ends_in_time = [](const std::string& word) {
    return word.ends_with("time") || word.ends_with("date") || word == "created";
  };
  return moments + clocks + cycles > 0 || std::ranges::any_of(words, ends_in_time)
             ? TimeName::kMentionsTime
             : TimeName::kNone;
}

// Seconds to nanoseconds since 1970, from 1985 to 2100.
bool IsSinceEpoch(double low, double high) {
  return std::ranges::any_of(std::array{1.0, 1e3, 1e6, 1e9}, [&](double unit) {
    return low >= 4.7e8 * unit && high <= 4.1e9 * unit;
  });
}

// Whether whole numbers are all YYYYMMDD or YYMMDD, with or without the time of day after that.
bool SpellsDates(std::span<const __int128_t> values) {
  const auto fits = [&](size_t year_digits) {
    const auto is_date = [&](__int128_t value) {
      const std::string text = SpellEventTime({value});
      const std::string full = year_digits == 2 ? "20" + text : text;
      if (!IsDigits(full) || full.size() < 8 || full.size() > 14 || full.size() % 2 != 0 ||
          full < "19" || full >= "21") {
        return false;
      }
      const std::string of_day = full.size() == 8 ? "00" : full.substr(8);
      return ParseEventTime(Cat(full.substr(0, 8), "T", of_day), DecimalMark::kPoint, {}).ok();
    };
    return std::ranges::all_of(SpreadEvenly(0, values.size() - 1, 200),
                               [&](size_t i) { return is_date(values[i]); });
  };
  return fits(4) || fits(2);
}

// Whether the rows of each id have one time, as the ratings of a film have one release date.
bool FollowsFromId(const ReadTimes& times, const SampledColumn& ids) {
  constexpr int64_t kLeastRepeats = 20;
  std::unordered_map<std::string_view, __int128_t> first;
  int64_t repeats = 0;
  int64_t alike = 0;
  for (size_t row = 0; row < ids.cells.size(); ++row) {
    if (!times.values[row] || ids.cells[row].empty()) continue;
    const auto [entry, is_new] = first.try_emplace(ids.cells[row], *times.values[row]);
    repeats += is_new ? 0 : 1;
    alike += !is_new && entry->second == *times.values[row] ? 1 : 0;
  }
  return repeats >= kLeastRepeats && 100 * alike >= 99 * repeats;
}

// The rows of a request or an order have one time too, and that is the event's.
bool NamesLastingThings(std::string_view name) {
  const std::vector<std::string> words = WordsOfName(name);
  const auto is_of_event = [](const std::string& word) { return IsAmong(word, kEventWords); };
  return !IsNamedLikeRequest(name) && ReadTimeName(name) <= TimeName::kNone &&
         (words.size() < 2 || !std::ranges::all_of(words, is_of_event));
}

struct TimeEvidence {
  explicit TimeEvidence(const ReadTimes& times) {
    int64_t rises = 0;
    int64_t falls = 0;
    for (const std::optional<__int128_t>& value : times.values) {
      if (!value) continue;
      rises += !sorted.empty() && *value > sorted.back() ? 1 : 0;
      falls += !sorted.empty() && *value < sorted.back() ? 1 : 0;
      sorted.push_back(*value);
    }
    // A day of the month falls back once in 30 changes.
    is_ordered = rises + falls > 0 && 200 * std::min(rises, falls) <= rises + falls;
    std::ranges::sort(sorted);
    for (size_t i = 0; i < sorted.size(); ++i) distinct += i == 0 || sorted[i] != sorted[i - 1];
    const auto at = [&](size_t i) { return static_cast<double>(sorted[i]) / kTimeScale; };
    const size_t outliers = sorted.size() / 50;
    low = at(outliers);
    high = at(sorted.size() - 1 - outliers);
    is_calendar = times.are_dates || IsSinceEpoch(low, high) ||
                  SpellsDates(std::span(sorted).subspan(outliers, sorted.size() - 2 * outliers));
  }

  std::vector<__int128_t> sorted;
  int64_t distinct = 0;
  double low = 0;  // Both leave out a few outliers.
  double high = 0;
  bool is_ordered = false;
  bool is_calendar = false;  // Otherwise they are numbers that may count anything.
};

// Whether numbers that are no dates count days or the like from some start, and do not go round.
bool CountsTime(const SourceColumn& column, TimeName name, const TimeEvidence& times) {
  if (name == TimeName::kMoment) return true;
  if (name != TimeName::kClock && name != TimeName::kCycle) return false;
  const std::vector<std::string> words = WordsOfName(column.info.name);
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  if (has("hour") && times.high <= 24) return false;
  // The scan may have seen only the first value.
  if (times.is_ordered || (times.distinct == 1 && (has("day") || has("date")))) return true;
  if (has("date") || has("event")) return true;
  const bool is_of_week_or_month = times.high <= 7 || (times.low >= 1 && times.high <= 31);
  return has("day") && (column.is_partition || !is_of_week_or_month);
}

bool IsEventTime(const DataSource& source, size_t place, const ReadTimes& times,
                 const TimeEvidence& evidence, std::span<const SampledColumn> ids) {
  constexpr int64_t kFewValues = 100;
  const SourceColumn& column = source.columns[place];
  const TimeName name = ReadTimeName(column.info.name);
  if (!evidence.is_calendar && !CountsTime(column, name, evidence)) return false;
  if (evidence.is_ordered) {
    if (name == TimeName::kNone && !times.are_dates) {
      return HintOfName(column.info.name) == NameHint::kNone;
    }
    if (name != TimeName::kAttribute) return true;
  } else if (name == TimeName::kAttribute ||
             (name == TimeName::kNone && !column.is_partition &&
              (!times.are_dates || evidence.distinct <= kFewValues))) {
    return false;
  }
  if (name == TimeName::kMoment || column.is_partition || evidence.distinct == 1) return true;
  return std::ranges::none_of(ids, [&](const SampledColumn& id) {
    return id.column != place && NamesLastingThings(source.columns[id.column].info.name) &&
           FollowsFromId(times, id);
  });
}

absl::Status CheckNamedTime(const SourceColumn& column, const SampledColumn& sample,
                            const ReadTimes& times) {
  const std::string what = Cat("--time: column ", Excerpt(column.info.name));
  if (column.lacking_files > 0) return BadInput(what, " is not in ", column.first_lacking);
  const int64_t present = std::ranges::count_if(sample.cells, std::not_fn(IsMissingTime));
  if (present == 0) return BadInput(what, " is empty");
  if (10 * times.count >= 9 * present) return absl::OkStatus();
  const std::string& cell = *times.odd_cells.begin();
  const absl::Status cause = ParseEventTime(cell, DecimalMark::kPoint, true).status();
  return BadInput(what, " holds no times: ",
                  cause.ok() ? Cat(Excerpt(cell), " is unlike its other cells") : cause.message());
}

// Whether two readings of the same cells put them in one order.
bool SortAlike(const ReadTimes& one, std::span<const std::optional<__int128_t>> other) {
  std::map<__int128_t, __int128_t> pairs;
  for (size_t i = 0; i < other.size(); ++i) {
    if (one.values[i] && other[i]) pairs[*one.values[i]] = *other[i];
  }
  return std::ranges::is_sorted(pairs, {}, [](const auto& pair) { return pair.second; });
}

}  // namespace

ReadTimes::ReadTimes(std::span<const std::string> cells, const DataSource& source) {
  constexpr size_t kMostOddCells = 8;
  const DecimalMark mark =
      source.delimiter == ";" ? DecimalMark::kPointOrComma : DecimalMark::kPoint;
  const auto parse = [&](const std::string& cell, std::optional<bool> order) {
    return ParseEventTime(cell, mark, order);
  };
  const auto read = [&](std::optional<bool> order) {
    std::vector<std::optional<__int128_t>> all(cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      if (IsMissingTime(cells[i])) continue;
      const absl::StatusOr<EventTime> time = parse(cells[i], order);
      if (time.ok() && time->is_date == are_dates) all[i] = time->value;
    }
    return all;
  };
  const auto count_of = [](const auto& all) {
    return std::ssize(all) - std::ranges::count(all, std::optional<__int128_t>());
  };
  int64_t lead_of_dates = 0;
  bool needs_order = false;
  for (const size_t i : SpreadEvenly(0, cells.size() - 1, 1000)) {
    if (IsMissingTime(cells[i])) continue;
    const absl::StatusOr<EventTime> time = parse(cells[i], std::nullopt);
    const bool is_open = !time.ok() && (parse(cells[i], true).ok() || parse(cells[i], false).ok());
    needs_order |= is_open;
    lead_of_dates += is_open || (time.ok() && time->is_date) ? 1 : time.ok() ? -1 : 0;
  }
  are_dates = lead_of_dates > 0;
  if (needs_order && are_dates) day_first = true;
  values = read(day_first);
  if (day_first) {
    std::vector<std::optional<__int128_t>> other = read(false);
    is_ambiguous = count_of(other) == count_of(values) && !SortAlike(*this, other);
    // Where both read all cells, the days of one month lie closer than the same day of many.
    const auto span = [](const auto& all) {
      __int128_t least = -1;
      __int128_t most = -1;
      for (const auto& value : all) {
        if (value) least = least == -1 ? *value : std::min(least, *value);
        if (value) most = std::max(most, *value);
      }
      return most - least;
    };
    if (std::pair(count_of(other), -span(other)) > std::pair(count_of(values), -span(values))) {
      day_first = false;
      values = std::move(other);
    }
  }
  count = count_of(values);
  for (size_t i = 0; i < cells.size() && odd_cells.size() < kMostOddCells; ++i) {
    if (!values[i] && !IsMissingTime(cells[i])) odd_cells.insert(cells[i]);
  }
}

std::vector<size_t> ListPossibleTimes(const DataSource& source, const DataScan& scan) {
  constexpr size_t kMostColumns = 8;
  std::vector<size_t> possible;
  for (size_t i = 0; i < source.columns.size(); ++i) {
    const SourceColumn& column = source.columns[i];
    const std::string& name = column.info.name;
    const ColumnProfile& profile = scan.columns[i];
    if (!source.time.empty() && name == source.time) return {i};
    // A time that some rows lack, such as that of a purchase, is not the row's own.
    if (!column.unusable.empty() || column.lacking_files > 0 || column.info.is_list ||
        column.info.type == ColumnType::kDuration || name == source.spec.weight ||
        20 * profile.absent.count > profile.present.count) {
      continue;
    }
    const auto is_date = [](const std::string& cell) {
      return ParseEventTime(cell, DecimalMark::kPoint, true).ok() ||
             ParseEventTime(cell, DecimalMark::kPoint, false).ok();
    };
    const bool are_numbers = 2 * profile.numbers > profile.present.count;
    const bool rises = 2 * profile.ascents > profile.changes && profile.most >= 1e7 &&
                       profile.ascents + profile.changes / 100 + 1 >= profile.changes;
    if (are_numbers ? ReadTimeName(name) > TimeName::kNone || rises
                    : std::ranges::any_of(profile.odd_texts, is_date)) {
      possible.push_back(i);
    }
  }
  std::ranges::stable_sort(possible, std::greater(),
                           [&](size_t i) { return ReadTimeName(source.columns[i].info.name); });
  possible.resize(std::min(possible.size(), kMostColumns));
  return possible;
}

absl::StatusOr<std::vector<TimeColumn>> RankTimeColumns(const DataSource& source,
                                                        std::span<const SampledColumn> possible,
                                                        std::span<const SampledColumn> ids) {
  // By whether the rows are in its order, its name, and how fine it is.
  std::multimap<std::tuple<bool, TimeName, int64_t>, TimeColumn, std::greater<>> ranked;
  for (const SampledColumn& sample : possible) {
    const SourceColumn& column = source.columns[sample.column];
    const ReadTimes times(sample.cells, source);
    if (!source.time.empty()) {
      SHOAL_RETURN_IF_ERROR(CheckNamedTime(column, sample, times));
      return std::vector<TimeColumn>{{sample.column, "--time names it"}};
    }
    if (times.count == 0 || 100 * times.count < 95 * std::ssize(sample.cells)) continue;
    const TimeEvidence evidence(times);
    if (!IsEventTime(source, sample.column, times, evidence, ids)) continue;
    const TimeName name = ReadTimeName(column.info.name);
    const char* reason = evidence.is_ordered      ? "the rows are in order of this time"
                         : name > TimeName::kNone ? "it is named like the events' time"
                                                  : "it holds times that no id explains";
    constexpr double kWeeksInYear = 53;
    const bool may_go_round =
        name == TimeName::kCycle && !evidence.is_calendar && evidence.high <= kWeeksInYear;
    ranked.emplace(
        std::tuple(evidence.is_ordered && name != TimeName::kAttribute, name, evidence.distinct),
        TimeColumn{sample.column, reason, may_go_round});
  }
  std::vector<TimeColumn> times;
  for (auto& entry : ranked) times.push_back(std::move(entry.second));
  return times;
}

}  // namespace shoal
