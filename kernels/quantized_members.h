// The list behind kernels/quantized_family.h, for the code that prices and runs its members.
#pragma once

#include "kernels/quantized_family.h"

namespace shoal {

enum class Engine {
  kUnpacked,  // Unpacks the weights, and calls the device's BLAS.
  kSimd,      // The CPU's vector units.
};

inline constexpr int kSimdRows = 4;

struct Member {
  Engine engine;
};

inline constexpr Member kMembers[] = {{Engine::kUnpacked}, {Engine::kSimd}};

// The one that `gemm` names, or else the cheapest.
Member ChosenMember(const GemmMachine& machine, const QuantizedGemm& gemm);

}  // namespace shoal
