#include "engine/init/evidence.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace shoal {
namespace {

// Each word stands between spaces.
constexpr char kIdWords[] = " id ids uid uuid guid idx key code hash sku zip zipcode postcode ";
constexpr char kEntityWords[] =
    " user customer member account session item product article ad campaign advertiser publisher "
    "site app device shop store seller brand category genre type city country region ";
constexpr char kQuantityWords[] =
    " count counts cnt num n total sum avg mean age price cost amount income salary revenue "
    "quantity qty score rating rank position length size weight height distance duration year "
    "years days hours minutes seconds ms clicks views visits ";
constexpr char kTimeWords[] = " timestamp ts datetime ";

std::vector<std::string> WordsOfName(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : name) {
    if (absl::ascii_isalpha(c)) {
      const bool hump = absl::ascii_islower(before) && absl::ascii_isupper(c);
      if (!absl::ascii_isalpha(before) || hump) words.emplace_back();
      words.back() += absl::ascii_tolower(c);
    }
    before = c;
  }
  return words;
}

bool IsAmong(const std::string& word, const char* words) {
  return absl::StrContains(words, Cat(" ", word, " "));
}

struct RankTest {
  double auc = 0.5;
  double z = 0;  // Its distance from 0.5, in standard errors.
  double rarer_class = 0;
};

RankTest RankLabelsByNumber(std::vector<LabelledNumber> sample) {
  std::ranges::sort(sample, {}, &LabelledNumber::value);
  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;
  for (size_t i = 0; i < sample.size();) {
    Tally tied;
    for (const double value = sample[i].value; i < sample.size() && sample[i].value == value; ++i) {
      tied.Add(sample[i].positive);
    }
    const auto tied_negatives = static_cast<double>(tied.count - tied.positives);
    ordered_pairs += tied.positives * (negatives + tied_negatives / 2);
    positives += tied.positives;
    negatives += tied_negatives;
  }
  if (positives == 0 || negatives == 0) return {};
  const double auc = ordered_pairs / (positives * negatives);
  const double error = std::sqrt((positives + negatives + 1) / (12 * positives * negatives));
  return {auc, std::abs(auc - 0.5) / error, std::min(positives, negatives)};
}

constexpr double kLeastOfEachClass = 10;

// Whether rows of one group almost never differ in their label, as rows in general do.
bool GroupsArePure(std::span<const Tally> groups) {
  Tally all;
  int64_t alone = 0;
  double mixed = 0;
  for (const Tally& group : groups) {
    if (group.count < 2) {
      alone += group.count;
      continue;
    }
    all.count += group.count;
    all.positives += group.positives;
    mixed +=
        static_cast<double>(group.positives) * (group.count - group.positives) / (group.count - 1);
  }
  if (all.count < alone || std::min(all.positives, all.count - all.positives) < kLeastOfEachClass) {
    return false;
  }
  return mixed < 0.05 * all.count * all.rate() * (1 - all.rate());
}

}  // namespace

NameHint HintOfName(std::string_view name) {
  const std::vector<std::string> words = WordsOfName(name);
  if (words.empty()) return NameHint::kNone;
  const std::string& last = words.back();
  if (IsAmong(last, kTimeWords)) return NameHint::kTime;
  if (IsAmong(last, kIdWords) || words.front() == "id") return NameHint::kId;
  if (std::ranges::any_of(words, [](const auto& word) { return IsAmong(word, kQuantityWords); })) {
    return NameHint::kQuantity;
  }
  const bool joined_id =
      last.ends_with("id") && IsAmong(last.substr(0, last.size() - 2), kEntityWords);
  return joined_id || IsAmong(last, kEntityWords) ? NameHint::kId : NameHint::kNone;
}

// Neighbouring ids differ in their rate as much as any two do, and neighbouring quantities hardly.
// Both differences are taken beyond what chance explains.
LabelResponse MeasureLabelResponse(const ColumnProfile& column) {
  constexpr double kSignificant = 4;  // Standard errors.
  constexpr double kMostWeight = 50;  // So that a few frequent values do not decide alone.
  constexpr size_t kLeastValues = 12;
  std::vector<SampledValue> values = column.values.Values();
  std::erase_if(values, [](const SampledValue& value) { return std::isnan(value.number); });
  std::ranges::sort(values, {}, &SampledValue::number);
  const double rate = column.present.rate();
  const double variance = rate * (1 - rate);
  if (values.size() < kLeastValues || variance == 0) return LabelResponse::kUnclear;

  double jump = 0;
  double jump_noise = 0;
  double jump_weight = 0;
  double spread = 0;
  double spread_weight = 0;
  for (size_t i = 1; i < values.size(); ++i) {
    const Tally& a = values[i - 1].tally;
    const Tally& b = values[i].tally;
    const double chance = 1.0 / a.count + 1.0 / b.count;
    const double weight = std::min(1 / chance, kMostWeight);
    jump += weight * (std::pow(a.rate() - b.rate(), 2) - variance * chance);
    // Neighbouring pairs share a value, and rare labels have heavy tails.
    const double tails = 3 + 1 / (variance * std::min(a.count, b.count));
    jump_noise += tails * std::pow(weight * variance * chance, 2);
    jump_weight += weight;
    const double own_weight = std::min<double>(b.count, 2 * kMostWeight);
    spread += own_weight * (std::pow(b.rate() - rate, 2) - variance / b.count);
    spread_weight += own_weight;
  }
  if (jump > kSignificant * std::sqrt(jump_noise) && jump / jump_weight > spread / spread_weight) {
    return LabelResponse::kJumps;
  }
  return RankLabelsByNumber(column.number_sample).z > kSignificant ? LabelResponse::kSmooth
                                                                   : LabelResponse::kUnclear;
}

double Quantile(const ColumnProfile& column, double share) {
  std::vector<LabelledNumber> sample = column.number_sample;
  const auto nth = sample.begin() + static_cast<int64_t>(share * (std::ssize(sample) - 1));
  std::ranges::nth_element(sample, nth, {}, &LabelledNumber::value);
  return nth->value;
}

double RepeatedShare(const ColumnProfile& column) {
  // The sample may lack a frequent value. The count of distinct ones shows that, but is coarser.
  constexpr double kCountError = 0.1;
  const std::vector<SampledValue> values = column.values.Values();
  double occurrences = 0;
  for (const SampledValue& value : values) occurrences += value.tally.count;
  if (occurrences == 0) return 0;
  const double by_count = 1 - static_cast<double>(column.values.distinct()) / column.items;
  return by_count > kCountError ? by_count : 1 - std::ssize(values) / occurrences;
}

bool HoldsNumericTimes(const ColumnProfile& column) {
  constexpr double kYear1995 = 7.9e8;
  constexpr double kYear2040 = 2.21e9;
  for (const double unit : {1.0, 1e3, 1e6, 1e9}) {
    if (column.least < kYear1995 * unit || column.most > kYear2040 * unit) continue;
    // Ids may have as many digits. Times that repeat as often as they do are round.
    const auto is_round = [&](const LabelledNumber& time) {
      return std::fmod(time.value, 60 * unit) == 0;
    };
    return std::ranges::all_of(column.number_sample, is_round) ||
           MeasureLabelResponse(column) != LabelResponse::kJumps;
  }
  if (column.integers < column.numbers || column.least < 19500101 || column.most > 21001231) {
    return false;
  }
  return std::ranges::all_of(column.number_sample, [](const LabelledNumber& number) {
    const auto date = static_cast<int>(number.value);
    const int month = date / 100 % 100;
    return month >= 1 && month <= 12 && date % 100 >= 1 && date % 100 <= 31;
  });
}

bool GivesLabelAway(const ColumnProfile& column) {
  if (GroupsArePure(std::vector<Tally>{column.absent, column.present})) return true;
  // What follows sees only cells with a value.
  if (column.present.count < column.absent.count) return false;
  std::vector<Tally> groups;
  for (const SampledValue& value : column.values.Values()) groups.push_back(value.tally);
  if (GroupsArePure(groups)) return true;
  const RankTest ranks = RankLabelsByNumber(column.number_sample);
  return ranks.rarer_class >= kLeastOfEachClass && std::abs(ranks.auc - 0.5) > 0.495;
}

}  // namespace shoal
