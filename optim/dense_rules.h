// The rules for dense layers, with the formulas and defaults of torch.optim.
#pragma once

#include "optim/rule.h"

namespace shoal {

struct DenseSgd : Rule {
  static constexpr std::string_view kName = "sgd";
  static constexpr auto kParameters = Parameters("momentum", "weight_decay");
  static constexpr Hyperparameters kDefaults = {.momentum = 0};
  static constexpr int kElementStates = 1;

  SHOAL_HOST_DEVICE void operator()(Element& e) const {
    e.state[0] = hyper.momentum * e.state[0] + (e.g + hyper.weight_decay * e.w);
    e.w -= hyper.lr * e.state[0];
  }
};

struct DenseAdagrad : Rule {
  static constexpr std::string_view kName = "adagrad";
  static constexpr auto kParameters = Parameters("eps", "weight_decay");
  static constexpr Hyperparameters kDefaults = {.eps = 1e-10F};
  static constexpr int kElementStates = 1;

  SHOAL_HOST_DEVICE void operator()(Element& e) const {
    const float g = e.g + hyper.weight_decay * e.w;
    e.state[0] += g * g;
    e.w -= hyper.lr * g / (sqrtf(e.state[0]) + hyper.eps);
  }
};

struct DenseAdam : Rule {
  static constexpr std::string_view kName = "adam";
  static constexpr auto kParameters = Parameters("eps", "beta1", "beta2", "weight_decay");
  static constexpr int kElementStates = 2;

  float first_scale = BiasCorrection(hyper.beta1, t);
  float second_scale = BiasCorrection(hyper.beta2, t);

  SHOAL_HOST_DEVICE void operator()(Element& e) const { Move(e, e.g + hyper.weight_decay * e.w); }

  SHOAL_HOST_DEVICE void Move(Element& e, float g) const {
    e.state[0] = hyper.beta1 * e.state[0] + (1 - hyper.beta1) * g;
    e.state[1] = hyper.beta2 * e.state[1] + (1 - hyper.beta2) * g * g;
    e.w -= hyper.lr * (e.state[0] * first_scale) / (sqrtf(e.state[1] * second_scale) + hyper.eps);
  }
};

struct DenseAdamW : DenseAdam {
  static constexpr std::string_view kName = "adamw";
  static constexpr Hyperparameters kDefaults = {.weight_decay = 0.01F};

  SHOAL_HOST_DEVICE void operator()(Element& e) const {
    e.w -= hyper.lr * hyper.weight_decay * e.w;
    Move(e, e.g);
  }
};

using DenseRuleList = RuleList<DenseSgd, DenseAdagrad, DenseAdam, DenseAdamW>;

}  // namespace shoal
