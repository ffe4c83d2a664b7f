// SHOAL_CHECK guards against our own bugs. What the outside world can cause is an absl::Status.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace shoal {

[[noreturn]] inline void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "shoal: internal error at %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace shoal

#define SHOAL_CHECK(condition) \
  ((condition) ? void() : ::shoal::CheckFailed(#condition, __FILE__, __LINE__))
