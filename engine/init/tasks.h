// Makes tasks of the labels: their rules, their names, and which one follows which.
#pragma once

#include <span>
#include <vector>

#include "engine/init/scan/scan.h"

namespace shoal {

// Gives each part of the user's rule to those of several labels that need it most. `scan` has read
// them without a rule.
absl::Status ShareOutRule(const LabelRule& rule, const DataScan& scan,
                          std::span<LabelColumn> labels);

absl::StatusOr<std::vector<LabelChoice>> ChooseLabels(const DataScan& scan);

}  // namespace shoal
