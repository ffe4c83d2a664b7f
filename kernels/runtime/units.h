#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"

namespace shoal {

// "27.7 GB", in powers of 1000.
inline std::string FormatBytes(int64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  auto value = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; value >= 1000; ++prefix) value /= 1000;
  return absl::StrFormat("%.1f %cB", value, *prefix);
}

// "1 rank", "2 ranks".
inline std::string Counted(int64_t count, const char* noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

}  // namespace shoal
