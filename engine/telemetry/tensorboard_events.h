// The records of a TensorBoard event file: Event messages, each framed by its length and checksums.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace shoal {

struct TaggedScalar {
  const char* tag;
  float value;
};

// Times are Unix seconds. A file starts with this, which also makes readers forget what earlier
// files say of `first_step` and later steps.
std::string EventFileHeader(double time, int64_t first_step);
std::string ScalarsEvent(double time, int64_t step, std::span<const TaggedScalar> scalars);

}  // namespace shoal
