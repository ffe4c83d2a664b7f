// What follows from a DataSpec, and the parts of it that some readers take.
#pragma once

#include <limits>
#include <string>

#include "io/formats/data_spec.h"

namespace shoal {

inline bool ReadsGroup(const DataSpec& spec) { return spec.labelled && !spec.group.empty(); }

// Whether any task's label comes from the files.
bool ReadsLabels(const DataSpec& spec);

// The label of a task whose column is not read.
inline float UnreadLabel(const LabelColumn& label) {
  return label.is_absent ? std::numeric_limits<float>::quiet_NaN() : 0;
}

// Whether the hash of an id's text decides its row or its key.
inline bool HashesIds(const IdColumn& feature) {
  return feature.mapping == IdMapping::kHash || feature.is_keyed();
}

// Whether a file may lack this column of DataSpec::kept.
bool MayLackKeptColumn(const DataSpec& spec, const std::string& name);

// The table that holds a task's wide weights for the ids of `table`.
inline std::string TwinName(const std::string& task, const std::string& table) {
  return task + ".wide." + table;
}

// Drops the features of wide parts. Those are twins of all other features, in their order and
// after them, so their bags are read once and repeated only in the batch.
DataSpec WithoutTwins(DataSpec spec);

// Also drops the group, which leaves what training reads. Lanes, windows and fingerprints follow
// from this, so they depend on neither.
DataSpec WithoutTwinsAndGroup(DataSpec spec);

// Drops the twins and every max_length, as converted data does.
DataSpec WithWholeBags(DataSpec spec);

}  // namespace shoal
