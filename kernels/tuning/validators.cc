#include "kernels/tuning/validators.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

namespace shoal {
namespace {

// Raise it when a line, a key or a kernel's name comes to mean something else.
constexpr char kTuningFormat[] = "1";

std::string ProcessorName() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "unknown";
}

// A spreadsheet saves the version 13.0 as 13.
bool IsSameValue(const std::string& a, const std::string& b) { return a == b || Cat(a, ".0") == b; }

}  // namespace

Validators ValidatorsOf(const Device& device) {
  Validators validators = {{"FORMAT_VERSION", kTuningFormat}, {"SHOAL_VERSION", SHOAL_VERSION}};
  if (device.kind() == DeviceKind::kCpu) {
    validators.push_back({"CPU_BLAS_VERSION", CpuBlasVersion()});
    validators.push_back({"CPU_NAME", ProcessorName()});
    return validators;
  }
  const CudaReport cuda = ReportCuda();
  validators.push_back({"CUDA_VERSION", cuda.runtime});
  validators.push_back({"CUBLASLT_VERSION", cuda.blas});
  validators.push_back({"GPU_NAME", device.description()});
  return validators;
}

std::string DescribeMismatch(const Validators& found, const Validators& expected) {
  std::vector<std::string> faults;
  for (const auto& [key, value] : found) {
    const auto here = std::ranges::find(expected, key, &Validator::key);
    if (here == expected.end()) {
      faults.push_back(Cat("validator ", key, " is extra"));
    } else if (!IsSameValue(value, here->value)) {
      faults.push_back(Cat("validator ", key, " is '", value, "' but '", here->value, "' here"));
    }
  }
  for (const auto& [key, value] : expected) {
    if (std::ranges::count(found, key, &Validator::key) == 0) {
      faults.push_back(Cat("validator ", key, " is missing"));
    }
  }
  return absl::StrJoin(faults, "; ");
}

}  // namespace shoal
