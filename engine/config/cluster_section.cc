#include <cmath>

#include "absl/strings/ascii.h"
#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/sections.h"
#include "io/yaml/scalar.h"

namespace shoal {
namespace {

// The bytes in "GB", "GiB" or "G", in any letter case. A bare "G" is binary, as in Slurm and
// Docker.
std::optional<double> UnitBytes(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgtp").find(unit[0]) + 1;
  const std::string rest = unit.substr(1);
  if (power == 0 || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(power));
}

}  // namespace

std::optional<int64_t> ReadBytes(const YamlValue& value) {
  if (!value.present()) return std::nullopt;
  const std::string text = absl::AsciiStrToLower(value.Text());
  const size_t end = text.find_last_of("0123456789") + 1;
  const std::optional<double> number = ParseYamlNumber<double>(text.substr(0, end));
  const std::optional<double> unit =
      UnitBytes(std::string(absl::StripAsciiWhitespace(text.substr(end))));
  const double bytes = std::round(number.value_or(0) * unit.value_or(0));
  if (bytes >= 1 && bytes <= kMaxMemoryBytes) return static_cast<int64_t>(bytes);
  value.Fail("expected a size such as 80GB or 512MiB, from 1 B to 8 PiB, not ", value.Text());
  return std::nullopt;
}

void ReadCluster(const YamlValue& root, Config& config) {
  const YamlValue keys = root["cluster"];
  keys.AllowKeys({"timeout_s", "wire_dtype", "device_memory", "host_memory"});
  ClusterConfig& cluster = config.cluster;
  if (keys["timeout_s"].present()) {
    cluster.timeout_s =
        keys["timeout_s"].Number<double>({.max = kMaxTimeoutSeconds, .excludes_min = true});
  }
  cluster.wire_dtype = ReadChoice(keys["wire_dtype"], kWireNames, cluster.wire_dtype);
  cluster.device_memory = ReadBytes(keys["device_memory"]);
  cluster.host_memory = ReadBytes(keys["host_memory"]);
}

}  // namespace shoal
