// What an update rule is. Each is written once, for both devices.
//
// A sparse rule is called with a row, which it sees through two verbs and its row state:
//   row.Each([](Element& e) { ... })         changes every element
//   row.Sum([](Element e) { return ...; })   adds a value over the row
//   row.state, row.dim
// A dense rule is called with one Element.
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
  float g;                         // Its gradient.
  float state[kMaxElementStates];  // The first kElementStates are stored; they start at 0.
};

// The base of every rule, which overrides the constants that differ and adds kName.
struct Rule {
  static constexpr int kElementStates = 0;
  static constexpr int kRowStates = 0;
  static constexpr std::array<std::string_view, 0> kParameters = {};
  static constexpr Hyperparameters kDefaults = {};

  Hyperparameters hyper;  // `lr` is already scaled by the schedule.
  float t;                // The step, from 1.
};

template <typename... Names>
constexpr auto Parameters(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

template <typename... Rules>
struct RuleList {
  static constexpr std::array<RuleInfo, sizeof...(Rules)> kInfo = {
      RuleInfo{Rules::kName, Rules::kParameters, Rules::kDefaults, Rules::kElementStates,
               Rules::kRowStates}...};

  // Calls visit.operator()<Rule>() for the rule at `index`.
  template <typename Visitor>
  static void Visit(int index, const Visitor& visit) {
    int i = 0;
    ((i++ == index ? visit.template operator()<Rules>() : void()), ...);
  }
};

}  // namespace shoal
