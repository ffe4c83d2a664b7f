#include "io/formats/converted/format.h"

#include <bit>
#include <charconv>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(ConvertedPreamble) == 48);

// Files store recipes, so their spelling is part of the format.
constexpr const char* kStoredTransforms[] = {"signed_log1p", "none", "log_plus_3", "log_clamped",
                                             "is_missing"};
constexpr const char* kStoredMappings[] = {"hash", "index", "modulo", "key"};
constexpr char kMayBeMissing[] = ", may be missing";
constexpr std::string_view kMissingAsNan = ", missing as NaN";

std::string QuoteInRecipe(const std::string& text) {
  return Cat("\"", absl::Utf8SafeCHexEscape(text), "\"");
}

std::string ListInRecipe(const char* key, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  const auto add = [](std::string* text, const std::string& item) { *text += QuoteInRecipe(item); };
  return Cat(", ", key, ": [", absl::StrJoin(items, ", ", add), "]");
}

std::string LabelRecipe(const LabelColumn& label) {
  const LabelRule& rule = label.rule;
  if (label.is_number && !rule.is_set()) return "number";
  if (!rule.at_least) return Cat("label", ListInRecipe("positive", rule.positive));
  char digits[32];
  return Cat("label, at_least: ",
             std::string_view(digits, std::to_chars(digits, std::end(digits), *rule.at_least).ptr));
}

struct InputHead {
  InputKind kind;
  uint32_t column_bytes;
  int64_t rows;
  uint64_t recipe_bytes;
};

}  // namespace

std::vector<ConvertedInput> InputsOfSpec(const DataSpec& spec) {
  const auto missing = [&](const std::vector<std::string>& own) {
    std::vector<std::string> tokens = spec.missing;
    tokens.insert(tokens.end(), own.begin(), own.end());
    return ListInRecipe("missing", tokens);
  };
  std::vector<ConvertedInput> inputs;
  if (spec.labelled) {
    for (const LabelColumn& label : spec.labels) {
      if (label.is_absent) continue;
      const std::string if_missing = label.may_be_missing ? Cat(kMayBeMissing, missing({})) : "";
      inputs.push_back({InputKind::kLabel, label.column, Cat(LabelRecipe(label), if_missing)});
    }
    if (!spec.weight.empty()) inputs.push_back({InputKind::kWeight, spec.weight, "weight"});
  }
  if (ReadsGroup(spec))
    inputs.push_back({InputKind::kGroup, spec.group, Cat("group", missing({}))});
  for (const NumericColumn& numeric : spec.numeric) {
    std::string recipe = Cat("transform: ", kStoredTransforms[static_cast<int>(numeric.transform)],
                             missing(numeric.missing));
    if (numeric.width > 0)
      recipe += Cat(", width: ", numeric.width, ", element: ", numeric.element);
    if (numeric.marks_missing) recipe += kMissingAsNan;
    inputs.push_back({InputKind::kNumeric, numeric.column, recipe});
  }
  for (const IdColumn& feature : spec.features) {
    std::string recipe =
        Cat("ids: ", kStoredMappings[static_cast<int>(feature.mapping)], missing(feature.missing));
    if (!feature.separator.empty()) {
      recipe += Cat(", separator: ", QuoteInRecipe(feature.separator));
    } else if (spec.list_separator != DataSpec().list_separator) {
      recipe += Cat(", list_separator: ", QuoteInRecipe(spec.list_separator));
    }
    if (!feature.weights_column.empty()) {
      recipe += Cat(", weights: ", QuoteInRecipe(feature.weights_column));
    }
    inputs.push_back(
        {InputKind::kIds, feature.column, recipe, feature.is_keyed() ? 0 : feature.rows});
  }
  return inputs;
}

uint32_t ConvertedVersionFor(const DataSpec& spec) {
  const LabelColumn& label = spec.labels.front();
  const bool is_plain = spec.labels.size() == 1 && !label.is_number && !label.may_be_missing;
  return is_plain && !ReadsGroup(spec) ? 1 : 2;
}

bool MarksMissing(const ConvertedInput& input) { return input.recipe.ends_with(kMissingAsNan); }

bool Serves(const ConvertedInput& stored, const ConvertedInput& wanted) {
  if (stored.kind != wanted.kind) return false;
  if (stored.kind == InputKind::kNumeric) {
    return absl::StripSuffix(stored.recipe, ToAbsl(kMissingAsNan)) ==
           absl::StripSuffix(wanted.recipe, ToAbsl(kMissingAsNan));
  }
  if (stored.kind == InputKind::kLabel && stored.recipe != wanted.recipe) {
    // A missing label then makes a bad row.
    if (stored.recipe.starts_with(Cat(wanted.recipe, kMayBeMissing))) return true;
    // A `positive` rule has made negatives of the missing labels; the others have left none.
    return wanted.recipe.starts_with(Cat(stored.recipe, kMayBeMissing)) &&
           !stored.recipe.starts_with("label, positive");
  }
  // An index names the same row in a larger table.
  return stored.recipe == wanted.recipe &&
         (stored.rows == wanted.rows ||
          (stored.rows < wanted.rows && stored.recipe.starts_with("ids: index")));
}

std::string FormatInputs(const std::vector<ConvertedInput>& inputs) {
  std::string bytes;
  for (const ConvertedInput& input : inputs) {
    const InputHead head = {input.kind, static_cast<uint32_t>(input.column.size()), input.rows,
                            input.recipe.size()};
    bytes += Cat(BytesOf(&head, 1), input.column, input.recipe);
  }
  return bytes;
}

absl::StatusOr<std::vector<ConvertedInput>> ParseInputs(std::string_view bytes) {
  std::vector<ConvertedInput> inputs;
  while (!bytes.empty()) {
    InputHead head = {};
    if (bytes.size() < sizeof(head)) break;
    std::memcpy(&head, bytes.data(), sizeof(head));
    const std::string_view rest = bytes.substr(sizeof(head));
    if (head.kind > InputKind::kGroup || head.rows < 0 || head.column_bytes > rest.size() ||
        head.recipe_bytes > rest.size() - head.column_bytes) {
      break;
    }
    inputs.push_back({head.kind, std::string(rest.substr(0, head.column_bytes)),
                      std::string(rest.substr(head.column_bytes, head.recipe_bytes)), head.rows});
    bytes = rest.substr(head.column_bytes + head.recipe_bytes);
  }
  if (!bytes.empty()) return BadInput("the list of columns is damaged");
  return inputs;
}

}  // namespace shoal
