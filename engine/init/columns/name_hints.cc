#include "engine/init/columns/name_hints.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/runtime/status.h"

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
    "years days hours minutes seconds ms clicks views visits weeks months bytes wage fee "
    "spend balance ";
constexpr char kLinkWords[] = " per on in to of by for from since with ";
constexpr char kTimeWords[] = " timestamp ts datetime ";
constexpr char kWeightWords[] = " weight weights wt wgt w ";
constexpr char kSamplingWords[] =
    " sample sampling sampled downsample downsampling subsample instance example row record obs "
    "observation case importance propensity survey design class label loss train training final ";
constexpr char kSamplingWeightWords[] = " sampleweight fnlwgt ipw iptw ";

}  // namespace

std::vector<std::string> WordsOfName(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : WithoutType(name)) {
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

NameHint HintOfName(std::string_view name) {
  const std::vector<std::string> words = WordsOfName(name);
  if (words.empty()) return NameHint::kNone;
  const std::string& last = words.back();
  if (IsAmong(last, kTimeWords)) return NameHint::kTime;
  if (IsAmong(last, kIdWords) || words.front() == "id") return NameHint::kId;
  if (std::ranges::any_of(words, [](const auto& word) { return IsAmong(word, kQuantityWords); })) {
    return NameHint::kQuantity;
  }
  // As in time_on_site, the last word then does not say what the column holds.
  if (std::any_of(words.begin() + 1, words.end(),
                  [](const auto& word) { return IsAmong(word, kLinkWords); })) {
    return NameHint::kNone;
  }
  const bool joined_id =
      last.ends_with("id") && IsAmong(last.substr(0, last.size() - 2), kEntityWords);
  return joined_id || IsAmong(last, kEntityWords) ? NameHint::kId : NameHint::kNone;
}

WeightHint WeightHintOfName(std::string_view name) {
  const std::vector<std::string> words = WordsOfName(name);
  const auto has = [&](const char* among) {
    return std::ranges::any_of(words, [&](const auto& word) { return IsAmong(word, among); });
  };
  if (has(kSamplingWeightWords)) return WeightHint::kSamplingWeight;
  if (!has(kWeightWords)) return WeightHint::kNone;
  // Names such as weight_class, weight3 and w may be anything.
  if (!IsAmong(words.back(), kWeightWords) || absl::ascii_isdigit(WithoutType(name).back())) {
    return WeightHint::kWeightOfSomething;
  }
  if (has(kSamplingWords)) return WeightHint::kSamplingWeight;
  return words.size() == 1 && words.back() != "w" ? WeightHint::kWeight
                                                  : WeightHint::kWeightOfSomething;
}

DeclaredType TypeInName(std::string_view name) {
  for (size_t type = 1; type < std::size(kTypeSuffixes); ++type) {
    if (name.ends_with(kTypeSuffixes[type])) return static_cast<DeclaredType>(type);
  }
  return DeclaredType::kNone;
}

std::string_view WithoutType(std::string_view name) {
  return name.substr(0, name.size() - kTypeSuffixes[static_cast<int>(TypeInName(name))].size());
}

}  // namespace shoal
