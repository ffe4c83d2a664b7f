#include "io/formats/spec_views.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace shoal {
namespace {

// The name counts too: two features of a config that happen to be alike each take their room in a
// window, and the order of stored runs depends on that.
bool IsTwinOf(const IdColumn& twin, const IdColumn& own) {
  const auto reading = [](const IdColumn& feature) {
    return std::tie(feature.column, feature.weights_column, feature.rows, feature.mapping,
                    feature.separator, feature.missing, feature.optional);
  };
  return twin.table.ends_with(TwinName("", own.table)) && reading(twin) == reading(own) &&
         (twin.max_length == own.max_length || twin.max_length == 0);
}

}  // namespace

bool ReadsLabels(const DataSpec& spec) {
  return spec.labelled && !std::ranges::all_of(spec.labels, &LabelColumn::is_absent);
}

bool MayLackKeptColumn(const DataSpec& spec, const std::string& name) {
  return spec.kept_optional && std::ranges::count(spec.labels, name, &LabelColumn::column) == 0;
}

DataSpec WithoutTwins(DataSpec spec) {
  std::vector<IdColumn>& features = spec.features;
  for (size_t own = 1; 2 * own <= features.size(); ++own) {
    size_t end = own;
    while (end < features.size() && IsTwinOf(features[end], features[end % own])) ++end;
    if (end == features.size() && end % own == 0) features.resize(own);
  }
  return spec;
}

DataSpec WithoutTwinsAndGroup(DataSpec spec) {
  spec.group.clear();
  return WithoutTwins(std::move(spec));
}

DataSpec WithWholeBags(DataSpec spec) {
  spec = WithoutTwins(std::move(spec));
  for (IdColumn& feature : spec.features) {
    feature.max_length.reset();
    feature.keeps_target = false;
  }
  return spec;
}

}  // namespace shoal
