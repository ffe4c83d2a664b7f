// The `metrics` keys. They belong to one start of `train`, so no checkpoint or export holds them.
#pragma once

#include <string>

#include "engine/config/config.h"
#include "io/yaml/value.h"

namespace shoal {

inline constexpr int kLastPort = 65535;

struct ListenAddress {
  std::string host;  // A name, or an IPv4 address.
  int port = 0;
};

// Checks only the form.
absl::StatusOr<ListenAddress> ParseListenAddress(const std::string& text);

void ReadMetrics(const YamlValue& root, Config& config);

// For ResolvedYaml. Empty if nothing listens.
std::string MetricsSection(const MetricsConfig& metrics);

}  // namespace shoal
