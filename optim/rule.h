// What an update rule is. Each is written once, for both devices.
//
// A sparse rule is called with a row, which it sees through two methods and its row state:
//   row.Each([](Element& e) { ... })         changes every element
//   row.Sum([](Element e) { return ...; })   adds a value over the row
//   row.state, row.dim
// With column blocks, each block is a row of its own. Storage, rounding and the check that the
// result is finite belong to the drivers. A dense rule is called with one Element.
#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "kernels/runtime/host_device.h"
#include "optim/optimizer.h"

namespace shoal {

inline constexpr int kMaxElementStates = 2;

struct Element {
  float w;                         // The weight.
  float g;                         // Its gradient, which a rule may overwrite.
  float state[kMaxElementStates];  // The first kElementStates are stored; they start at 0.
};

// The base of every rule, which overrides the constants that differ and adds kName.
struct Rule {
  static constexpr int kElementStates = 0;
  static constexpr int kRowStates = 0;
  static constexpr std::array<std::string_view, 0> kParameters = {};
  static constexpr Hyperparameters kDefaults = {};
  static constexpr bool kPerOccurrence = false;  // See RuleInfo for these three.
  static constexpr bool kGradientOnly = false;
  static constexpr bool kElementwise = false;

  Hyperparameters hyper;  // `lr` is already scaled by the schedule.
  float t;                // The step, from 1.
  float unscheduled_lr;
};

// 1 / (1 - beta^t), without the cancellation of the plain form when beta is near 1.
SHOAL_HOST_DEVICE float BiasCorrection(float beta, float t) {
  return -1 / expm1f(t * log1pf(beta - 1));
}

SHOAL_HOST_DEVICE float Square(float x) { return x * x; }
SHOAL_HOST_DEVICE float WeightNorm(const auto& row) {
  return sqrtf(row.Sum([](Element e) { return e.w * e.w; }));
}
SHOAL_HOST_DEVICE float GradientNorm(const auto& row) {
  return sqrtf(row.Sum([](Element e) { return e.g * e.g; }));
}

// The ratio of two norms, which counts as 1 if either is zero.
SHOAL_HOST_DEVICE float NormRatio(float above, float below) {
  return above == 0 || below == 0 ? 1 : above / below;
}

template <typename... Names>
constexpr auto Parameters(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

template <typename... Rules>
struct RuleList {
  static constexpr std::array<RuleInfo, sizeof...(Rules)> kInfo = {RuleInfo{
      Rules::kName, Rules::kParameters, Rules::kDefaults, Rules::kElementStates, Rules::kRowStates,
      Rules::kPerOccurrence, Rules::kGradientOnly, Rules::kElementwise}...};

  // Calls visit.operator()<Rule>() for the rule at `index`.
  template <typename Visitor>
  static void Visit(int index, const Visitor& visit) {
    int i = 0;
    ((i++ == index ? visit.template operator()<Rules>() : void()), ...);
  }
};

}  // namespace shoal
