// What a column's name says about it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// In lower case, and without digits or a type.
std::vector<std::string> WordsOfName(std::string_view name);
// Each of `words` stands between spaces.
bool IsAmong(const std::string& word, const char* words);

enum class NameHint { kNone, kId, kQuantity, kTime };

// From the words of a name such as item_id, numClicks or "Price (EUR)".
NameHint HintOfName(std::string_view name);

// kWeight is `weight` alone, which a parcel has too. kWeightOfSomething is like net_weight.
enum class WeightHint { kNone, kWeightOfSomething, kWeight, kSamplingWeight };
WeightHint WeightHintOfName(std::string_view name);

// RecBole's files end each name with a type, as in user_id:token.
enum class DeclaredType { kNone, kToken, kTokenSeq, kFloat, kFloatSeq };
inline constexpr std::string_view kTypeSuffixes[] = {"", ":token", ":token_seq", ":float",
                                                     ":float_seq"};
DeclaredType TypeInName(std::string_view name);
std::string_view WithoutType(std::string_view name);

}  // namespace shoal
