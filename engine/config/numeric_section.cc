// The list data.numeric.
#include <algorithm>
#include <functional>
#include <limits>
#include <memory>
#include <set>
#include <utility>

#include "engine/config/fields.h"
#include "engine/config/numeric_inputs.h"
#include "engine/config/sections.h"
#include "io/formats/cells/vector_decoder.h"
#include "io/formats/limits.h"

namespace shoal::schema {
namespace {

constexpr int kMaxBins = 256;
constexpr double kLargestFloat = std::numeric_limits<float>::max();

// In DataSpec::numeric, each element and each flag of an entry is an input of its own.
struct NumericEntry {
  size_t elements() const { return std::max(1, input.width); }

  NumericColumn input;
  bool missing_flag = false;
  bool has_default_transform = false;
  std::vector<NumericStatistics> statistics;  // By element; empty while all are `auto`.
};

NumericTransform DefaultTransform(const DataSpec& spec) {
  const bool logged = spec.format == DataFormat::kTorchrecNpy ||
                      (spec.format == DataFormat::kHugectrRaw && !spec.raw.integer_numerics);
  return logged ? NumericTransform::kNone : NumericColumn{}.transform;
}

bool IsAutoWord(const YamlValue& value) {
  return !value.is_list() && !value.is_map() && value.Text() == "auto";
}

template <typename T>
bool HasStatistic(const NumericEntry& entry, T NumericStatistics::*member) {
  return std::ranges::any_of(entry.statistics, [&](const auto& of) { return of.*member != T(); });
}

// `auto`, or what `read` takes of one element. A vector has a list of those.
template <typename T, typename Reader>
Field Statistic(NumericEntry& entry, T NumericStatistics::*member, Reader read) {
  const auto read_all = [&entry, member, read](const YamlValue& value) {
    if (IsAutoWord(value)) return;
    const std::vector<YamlValue> items = entry.input.width > 0 ? value.Items() : std::vector{value};
    if (items.size() != entry.elements()) {
      return value.Fail("expected one for each of the ", entry.elements(), " elements, got ",
                        items.size());
    }
    entry.statistics.resize(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      entry.statistics[i].*member = read(items[i], entry.statistics[i]);
    }
  };
  const auto write = [&entry, member](KeyFlags /*left_out*/) {
    if (!HasStatistic(entry, member)) return ToYaml("auto");
    YamlOutput all = YamlOutput::List();
    for (const NumericStatistics& element : entry.statistics) all.Add("", element.*member);
    return entry.input.width > 0 ? all : all.children.front();
  };
  return {read_all, write};
}

std::vector<float> ReadFloatList(const YamlValue& list, const NumberRange& range) {
  std::vector<float> numbers;
  for (const YamlValue& item : list.Items()) numbers.push_back(item.Number<float>(range));
  return numbers;
}

Keys StatisticKeys(NumericEntry& entry, const DataConfig& data) {
  const auto from = [](double least) {
    return [least](const YamlValue& value, const NumericStatistics& /*earlier*/) {
      return value.Number<float>({.min = least, .max = kLargestFloat});
    };
  };
  const auto read_edges = [&entry](const YamlValue& list, const NumericStatistics& /*earlier*/) {
    std::vector<float> edges = ReadFloatList(list, {.min = -kLargestFloat, .max = kLargestFloat});
    if (edges.empty() || std::ssize(edges) > entry.input.bins + 1 ||
        std::ranges::adjacent_find(edges, std::greater_equal()) != edges.end()) {
      list.Fail("expected 1 to ", entry.input.bins + 1, " rising numbers");
    }
    return edges;
  };
  const auto read_means = [](const YamlValue& list, const NumericStatistics& earlier) {
    std::vector<float> means = ReadFloatList(list, {.max = 1});
    if (means.size() + 1 != earlier.edges.size()) list.Fail("expected one fewer than `edges` has");
    return means;
  };
  const auto key = [&entry](const char* name, auto member, auto read, std::string_view help,
                            const WhyUnread& why_unread) {
    return Key{name, Statistic(entry, member, read), help, 0, why_unread}.UnprintedIf(
        !HasStatistic(entry, member));
  };
  const WhyUnread scaled =
      ReadOnlyIf([&data] { return data.numeric_scaling != NumericScaling::kNone; },
                 "with data.numeric_scaling none");
  const WhyUnread binned = ReadOnlyIf([&entry] { return entry.input.bins > 0; }, "without bins");
  return {
      key("mean", &NumericStatistics::mean, from(-kLargestFloat),
          "what is subtracted after the transform", scaled),
      key("deviation", &NumericStatistics::deviation, from(std::numeric_limits<float>::min()),
          "what the difference from the mean is divided by", scaled),
      key("edges", &NumericStatistics::edges, read_edges, "where the bins begin and end", binned),
      key("bin_means", &NumericStatistics::bin_means, read_means,
          "what is subtracted from each bin", binned),
  };
}

Field NumericEntrySection(NumericEntry& entry, DataConfig& data) {
  const auto take_common_transform = [&entry, &data] {
    entry.input.transform = data.numeric_transform.value_or(DefaultTransform(data.spec));
    entry.has_default_transform = !data.numeric_transform;
  };
  const WhyUnread files = OnlyForFiles(data.spec);
  Keys keys = {
      {"column", Text(entry.input.column), "a numeric column", kRequired | kShortForm},
      Key{"transform", OneOf(entry.input.transform, kTransformNames),
          "the function of the column that the model reads", 0, files}
          .DefaultBy(take_common_transform),
      Key{"missing_flag", Boolean(entry.missing_flag),
          "whether a second input marks missing values", 0, files}
          .UnprintedIf(!entry.missing_flag),
      Key{"width", Count(entry.input.width, 1, kMaxVectorWidth), "the numbers in a vector column"}
          .DefaultBy([] {})
          .UnprintedIf(entry.input.width == 0),
      Key{"missing", Value(entry.input.missing, ReadTokens),
          "more spellings of a missing value in this column", 0, files}
          .UnprintedIf(entry.input.missing.empty()),
      Key{"optional", Boolean(entry.input.optional), "whether a file may lack the column",
          kFreeOnResume, files}
          .UnprintedIf(!entry.input.optional),
      Key{"bins", Count(entry.input.bins, 0, kMaxBins),
          "the inputs that say where a value lies among the column's quantiles"}
          .UnprintedIf(entry.input.bins == 0),
  };
  for (Key& key : StatisticKeys(entry, data)) keys.push_back(std::move(key));
  return Section(std::move(keys));
}

std::vector<NumericEntry> EntriesOfInputs(const DataConfig& data) {
  std::vector<NumericEntry> entries;
  for (size_t i = 0; i < data.spec.numeric.size(); ++i) {
    const NumericColumn& input = data.spec.numeric[i];
    if (input.transform == NumericTransform::kIsMissing) {
      entries.back().missing_flag = true;
      continue;
    }
    if (input.element == 0) entries.push_back({input});
    if (i < data.statistics.size()) entries.back().statistics.push_back(data.statistics[i]);
  }
  return entries;
}

}  // namespace

Field NumericList(DataConfig& data) {
  struct State {
    std::vector<NumericEntry> entries;
    std::set<std::pair<std::string, NumericTransform>> seen;
    int64_t width = 0;  // With the bins.
  };
  const auto state = std::make_shared<State>(State{EntriesOfInputs(data)});
  const auto add = [state, &spec = data.spec](const YamlValue& item, NumericColumn input) {
    if (input.column == spec.labels[0].column) item.Fail(LabelIsFeature(input.column));
    if (!state->seen.emplace(input.column, input.transform).second) {
      item.Fail("column ", input.column, " is listed twice");
    }
    state->width += int64_t{std::max(1, input.width)} * (1 + input.bins);
    if (state->width > kMaxColumns) {
      return item.Fail("the model has more than ", kMaxColumns, " numeric inputs");
    }
    for (; input.element < std::max(1, input.width); ++input.element) spec.numeric.push_back(input);
  };
  const Field list = Repeated(state->entries, [add, &data](NumericEntry& entry) {
    const auto add_all = [add, &entry, &data](const YamlValue& item) {
      size_t next = data.spec.numeric.size();
      add(item, entry.input);
      while (entry.has_default_transform && next < data.spec.numeric.size()) {
        data.default_transforms.push_back(next++);
      }
      NumericColumn flag = entry.input;
      flag.transform = NumericTransform::kIsMissing;
      flag.bins = 0;
      if (entry.missing_flag) add(item, flag);
      data.statistics.insert(data.statistics.end(), entry.statistics.begin(),
                             entry.statistics.end());
      data.statistics.resize(data.spec.numeric.size());
      // Otherwise `auto` might take `none` from a warm start's source, and ignore these.
      if (HasStatistic(entry, &NumericStatistics::mean) ||
          HasStatistic(entry, &NumericStatistics::deviation)) {
        data.numeric_scaling = NumericScaling::kStandard;
      }
    };
    return Checked(NumericEntrySection(entry, data), add_all);
  });
  return Checked(list, [&data](const YamlValue& /*list*/) { MarkMissingValues(data); });
}

}  // namespace shoal::schema
