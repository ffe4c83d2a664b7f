#pragma once

#include <string>

#include "io/store/manifest_checks.h"

namespace shoal {

// Gives an edited manifest the right checksum, so that the checks behind that one are reached.
inline std::string Resealed(std::string text) {
  JsonDocument document(text);
  const std::string_view stale = document.root()["checksum"].String();
  const size_t place = text.rfind(stale);
  if (!document.status().ok() || place == std::string::npos) return text;
  return text.replace(place, stale.size(), ManifestChecksum(document.root()));
}

}  // namespace shoal
