// How code that launches operations tells a profiler what they were. On any other stream than a
// profiler's these calls do nothing.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/host_device.h"

namespace shoal {

// What a product's operands are.
enum Arithmetic { kFp32Products, kBf16Products, kFp8Products, kArithmetics };

// The least that any kernel with the same inputs and outputs must do.
struct KernelWork {
  std::string name;
  double bytes = 0;  // Each input read once, and each output written once.
  double flops = 0;
  Arithmetic arithmetic = kBf16Products;

  // More bytes, for *end_run - *first_run table rows. Only the device knows that count.
  double bytes_per_run = 0;
  const int32_t* first_run = nullptr;
  const int32_t* end_run = nullptr;
};

// Describes all that was launched since the last call.
void Account(Stream& stream, absl::FunctionRef<KernelWork()> describe);

// Names the part of the step that the following work belongs to.
void BeginPhase(Stream& stream, const char* phase);

}  // namespace shoal
