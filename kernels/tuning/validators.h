// What a tuning file's choices depend on. A file is used only where all of these are equal.
#pragma once

#include <string>
#include <vector>

#include "kernels/runtime/device.h"

namespace shoal {

struct Validator {
  std::string key;
  std::string value;
};
using Validators = std::vector<Validator>;

Validators ValidatorsOf(const Device& device);

// Names each validator that is missing, extra or different; empty if there is none.
std::string DescribeMismatch(const Validators& found, const Validators& expected);

}  // namespace shoal
