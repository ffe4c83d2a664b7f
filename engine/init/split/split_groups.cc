#include "engine/init/split/split_groups.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "engine/init/columns/evidence.h"
#include "engine/init/columns/name_hints.h"
#include "io/characters.h"

namespace shoal {
namespace {

// Each word stands between spaces.
constexpr char kIdEndings[] = " id uuid guid key hash idx no token ";
constexpr char kUserWords[] =
    " user usr uid u customer cust member visitor reviewer subscriber buyer shopper listener "
    "viewer "
    "player reader username ";
// Without an ending, these name a kind of thing as often as one of them.
constexpr char kWeakUserWords[] = " account client cookie profile device ";
constexpr char kRequestWords[] = " request req session sess qid slate pageview ";
constexpr char kWeakRequestWords[] = " impression display auction visit search srch pv ";
constexpr char kQueryWords[] = " query ";
constexpr char kLastingWords[] =
    " item product movie video ad sku store shop seller campaign site ";

// The word that says what a column's ids name, and whether an ending such as _id follows it.
std::pair<std::string, bool> SubjectOfName(std::string_view name) {
  std::vector<std::string> words = WordsOfName(name);
  if (words.size() == 2 && words.front() == "id") std::swap(words[0], words[1]);
  bool has_ending = false;
  for (; words.size() > 1 && IsAmong(words.back(), kIdEndings); words.pop_back()) has_ending = true;
  if (words.empty()) return {};
  const std::string& last = words.back();
  if (last.size() > 4 && last.ends_with("id")) return {last.substr(0, last.size() - 2), true};
  // The last word of user_session says what it is, and that of clicks_per_session does not.
  const bool is_plain = words.size() == 1 || (words.size() == 2 && words.front() == "user");
  return {has_ending || is_plain ? last : "", has_ending};
}

bool IsNamedLike(std::string_view name, const char* words, const char* weak_words) {
  const auto [subject, has_ending] = SubjectOfName(name);
  return IsAmong(subject, words) || (has_ending && IsAmong(subject, weak_words));
}

std::string WhyNoGroup(const SourceColumn& column, const ColumnProfile& profile) {
  if (!column.unusable.empty()) return Cat("cannot be read: it ", column.unusable);
  if (column.lacking_files > 0) return Cat("is not in ", column.first_lacking);
  if (profile.present.count == 0) return "is empty";
  if (column.info.is_list && profile.longest_list > 1) return "holds lists";
  return HoldsInexactFloats(column.info, profile) ? "holds floats, which may have been rounded"
                                                  : "";
}

// Whether the rows of each value stand together.
bool ComesInRuns(const ColumnProfile& profile) {
  return 10 * profile.changes <= 11 * profile.values.distinct();
}

double RowsPerValue(const ColumnProfile& profile) {
  return static_cast<double>(profile.present.count) /
         static_cast<double>(std::max<int64_t>(1, profile.values.distinct()));
}

// Some queries are asked again and again, whereas requests are all of about one size.
bool HasEvenGroups(const ColumnProfile& profile) {
  return std::ranges::all_of(profile.values.by_hash(), [&](const auto& entry) {
    return static_cast<double>(entry.second.count) <= 10 * RowsPerValue(profile);
  });
}

bool HoldsRequests(const std::string& name, const ColumnProfile& profile, bool is_named) {
  constexpr double kMostRowsInRequest = 1000;
  constexpr double kMostRowsInDoubt = 200;
  constexpr int64_t kLeastScattered = 50;  // Fewer may number the sessions of each user.
  const bool may_scatter =
      RowsPerValue(profile) <= kMostRowsInDoubt && profile.values.distinct() >= kLeastScattered;
  if (RowsPerValue(profile) > kMostRowsInRequest || !(may_scatter || ComesInRuns(profile))) {
    return false;
  }
  if (IsNamedLike(name, kRequestWords, kWeakRequestWords)) return true;
  if (IsNamedLikeRequest(name)) {
    return ComesInRuns(profile) || (SubjectOfName(name).second && HasEvenGroups(profile));
  }
  return is_named && ComesInRuns(profile) && RowsPerValue(profile) <= kMostRowsInDoubt &&
         !IsNamedLike(name, kUserWords, kWeakUserWords) && !IsNamedLike(name, kLastingWords, "");
}

}  // namespace

bool IsNamedLikeRequest(std::string_view name) {
  return IsNamedLike(name, kRequestWords, kWeakRequestWords) || IsNamedLike(name, kQueryWords, "");
}

absl::StatusOr<GroupColumns> FindGroupColumns(const DataSource& source, const DataScan& scan) {
  constexpr int64_t kLeastValues = 10;
  GroupColumns found;
  bool user_is_weak = true;
  for (size_t i = 0; i < source.columns.size(); ++i) {
    const std::string& name = source.columns[i].info.name;
    const ColumnProfile& profile = scan.columns[i];
    const bool is_named = !source.group.empty() && name == source.group;
    const std::string why_not = WhyNoGroup(source.columns[i], profile);
    if (is_named && !why_not.empty()) {
      return BadInput("--group: column ", Excerpt(name), " ", why_not);
    }
    if (is_named) found.of_metrics = i;
    // The users of large data may seldom repeat within its sample.
    if (!why_not.empty() || profile.values.distinct() < kLeastValues || profile.lists > 0 ||
        2 * (profile.numbers - profile.integers) > profile.present.count ||
        profile.absent.count > profile.present.count ||
        RepeatedShare(profile) < (scan.whole ? 0.1 : 0.02)) {
      continue;
    }
    if (HoldsRequests(name, profile, is_named)) {
      // If there are both sessions and requests, the larger groups must stay whole.
      if (!found.request || RowsPerValue(profile) > RowsPerValue(scan.columns[*found.request])) {
        found.request = i;
      }
    } else if (user_is_weak && IsNamedLike(name, kUserWords, found.user ? "" : kWeakUserWords)) {
      found.user = i;
      user_is_weak = !IsNamedLike(name, kUserWords, "");
    }
  }
  if (found.of_metrics) return found;
  const bool ranks = found.request && RowsPerValue(scan.columns[*found.request]) >= 2;
  found.of_metrics = ranks || !found.user ? found.request : found.user;
  return found;
}

std::vector<size_t> ListTellingIds(const DataSource& source, const DataScan& scan,
                                   std::span<const ColumnUse> uses) {
  constexpr size_t kMostColumns = 6;
  constexpr int64_t kLeastValues = 10;
  std::vector<size_t> ids;
  for (size_t i = 0; i < source.columns.size(); ++i) {
    const bool is_named = HintOfName(uses[i].name) == NameHint::kId;
    const bool is_id = uses[i].kind == ColumnKind::kId ||
                       (is_named && (uses[i].ids > 0 || source.columns[i].wish.drop));
    if (is_id && uses[i].kind != ColumnKind::kBag && source.columns[i].unusable.empty() &&
        scan.columns[i].values.distinct() >= kLeastValues && scan.columns[i].times == 0) {
      ids.push_back(i);
    }
  }
  std::ranges::stable_sort(ids, std::greater(), [&](size_t i) {
    return std::pair(HintOfName(uses[i].name) == NameHint::kId, scan.columns[i].values.distinct());
  });
  ids.resize(std::min(ids.size(), kMostColumns));
  return ids;
}

}  // namespace shoal
