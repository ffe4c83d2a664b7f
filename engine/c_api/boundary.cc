#include "engine/c_api/boundary.h"

#include <exception>
#include <string>

#include "io/frames/frame_address.h"

namespace shoal {
namespace {

thread_local std::string last_error;

absl::Status WithoutThrowing(absl::FunctionRef<absl::Status()> work) try {
  return work();
} catch (const std::exception& failure) {
  return absl::InternalError(failure.what());
}

}  // namespace

ShoalStatus AtBoundary(absl::FunctionRef<absl::Status()> work) noexcept {
  const absl::Status status = WithoutThrowing(work);
  if (status.ok()) return SHOAL_OK;
  last_error = WithFrameNames(std::string(status.message()));
  if (absl::IsCancelled(status)) return SHOAL_STOPPED;
  return absl::IsInvalidArgument(status) ? SHOAL_BAD_INPUT : SHOAL_FAILED;
}

}  // namespace shoal

const char* shoal_version() { return SHOAL_VERSION; }

const char* shoal_last_error() { return shoal::last_error.c_str(); }
