#include "tests/sharding/reference_rules.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace shoal {
namespace {

using Values = std::span<const double>;

double SumOfSquares(Values values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}
double MeanSquare(Values values) {
  return SumOfSquares(values) / static_cast<double>(values.size());
}
double Norm(Values values) { return std::sqrt(SumOfSquares(values)); }
double NormRatio(double above, double below) {
  return above == 0 || below == 0 ? 1 : above / below;
}

// g + λw
std::vector<double> WithDecay(Values g, Values w, double lambda) {
  std::vector<double> result(g.size());
  for (size_t k = 0; k < g.size(); ++k) result[k] = g[k] + lambda * w[k];
  return result;
}

// w = keep·w − rate·direction
void Move(std::span<double> w, double keep, double rate, Values direction) {
  for (size_t k = 0; k < w.size(); ++k) w[k] = keep * w[k] - rate * direction[k];
}

void Sgd(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  Move(block.w, 1, step.lr, g);
}

void Adagrad(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  for (size_t k = 0; k < g.size(); ++k) {
    block.v[k] += g[k] * g[k];
    block.w[k] -= step.lr * g[k] / (std::sqrt(block.v[k]) + step.hyper.eps);
  }
}

void RowwiseAdagrad(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  const double lambda = step.hyper.weight_decay;
  const bool l2 = step.hyper.weight_decay_mode == WeightDecayMode::kL2;
  block.s += l2 ? MeanSquare(WithDecay(g, block.w, lambda)) : MeanSquare(g);
  const double mu = step.lr / (std::sqrt(block.s) + step.hyper.eps);
  Move(block.w, 1 - (l2 ? mu : step.lr) * lambda, mu, g);
}

void RowwiseWeightedAdagrad(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  const double lambda = step.hyper.weight_decay;
  const double kappa = std::sqrt(step.t + 1);
  block.s += kappa * MeanSquare(WithDecay(g, block.w, lambda));
  const double mu = step.lr * kappa / (std::cbrt(block.s) + step.hyper.eps);
  Move(block.w, 1 - mu * lambda, mu, g);
}

template <bool kRowwise, bool kLamb>
void AdamFamily(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  const double beta1 = step.hyper.beta1;
  const double beta2 = step.hyper.beta2;
  const double correction1 = 1 - std::pow(beta1, step.t);
  const double correction2 = 1 - std::pow(beta2, step.t);
  if (kRowwise) block.s = beta2 * block.s + (1 - beta2) * MeanSquare(g);
  std::vector<double> r(g.size());
  for (size_t k = 0; k < g.size(); ++k) {
    block.m[k] = beta1 * block.m[k] + (1 - beta1) * g[k];
    if (!kRowwise) block.v[k] = beta2 * block.v[k] + (1 - beta2) * g[k] * g[k];
    const double root = std::sqrt((kRowwise ? block.s : block.v[k]) / correction2);
    r[k] = block.m[k] / correction1 / (root + step.hyper.eps);
    r[k] += step.hyper.weight_decay * block.w[k];
  }
  Move(block.w, 1, step.lr * (kLamb ? NormRatio(Norm(block.w), Norm(r)) : 1), r);
}

void LarsSgd(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  const double lambda = step.hyper.weight_decay;
  const double norm = Norm(block.w);
  const double a = step.lr * step.hyper.eta * NormRatio(norm, Norm(g) + lambda * norm);
  for (size_t k = 0; k < g.size(); ++k) {
    block.m[k] = step.hyper.momentum * block.m[k] + a * (g[k] + lambda * block.w[k]);
    block.w[k] -= block.m[k];
  }
}

// m is lr·z and v is n. The schedule's factor applies to the gradient's share of z alone.
void Ftrl(const ReferenceStep& step, Values g, const ReferenceBlock& block) {
  if (step.lr == 0) return;
  const double lr = step.hyper.lr;
  const double l1 = step.hyper.l1;
  for (size_t k = 0; k < g.size(); ++k) {
    const double n = block.v[k] + g[k] * g[k];
    const double sigma = (std::sqrt(n) - std::sqrt(block.v[k])) / lr;
    const double z = block.m[k] / lr + step.lr / lr * g[k] - sigma * block.w[k];
    const double curvature = (1 + std::sqrt(n)) / lr + step.hyper.l2;
    block.w[k] = std::abs(z) <= l1 ? 0 : -(z - (z > 0 ? l1 : -l1)) / curvature;
    block.m[k] = lr * z;
    block.v[k] = n;
  }
}

constexpr ReferenceRule kRules[] = {
    {.name = "sgd", .apply = Sgd},
    {.name = "adagrad", .apply = Adagrad, .has_v = true},
    {.name = "rowwise_adagrad", .apply = RowwiseAdagrad, .has_s = true, .has_decay_modes = true},
    {.name = "rowwise_weighted_adagrad",
     .apply = RowwiseWeightedAdagrad,
     .has_s = true,
     .decays = true},
    {.name = "adam",
     .apply = AdamFamily<false, false>,
     .has_m = true,
     .has_v = true,
     .decays = true},
    {.name = "partial_rowwise_adam",
     .apply = AdamFamily<true, false>,
     .has_m = true,
     .has_s = true,
     .decays = true},
    {.name = "lamb",
     .apply = AdamFamily<false, true>,
     .has_m = true,
     .has_v = true,
     .decays = true},
    {.name = "partial_rowwise_lamb",
     .apply = AdamFamily<true, true>,
     .has_m = true,
     .has_s = true,
     .decays = true},
    {.name = "lars_sgd", .apply = LarsSgd, .has_m = true, .decays = true},
    {.name = "ftrl", .apply = Ftrl, .has_m = true, .has_v = true},
    {.name = "approx_sgd", .apply = Sgd, .per_occurrence = true},
    {.name = "approx_rowwise_adagrad",
     .apply = RowwiseAdagrad,
     .has_s = true,
     .per_occurrence = true,
     .has_decay_modes = true},
    {.name = "dense_gradient", .apply = nullptr},
};

}  // namespace

std::span<const ReferenceRule> ReferenceRules() { return kRules; }

const ReferenceRule& ReferenceRuleOf(const Optimizer& optimizer) {
  const std::string_view name = SparseRules()[optimizer.rule].name;
  const auto* rule = std::ranges::find(kRules, name, &ReferenceRule::name);
  if (rule == std::end(kRules)) throw std::runtime_error("no reference for " + std::string(name));
  return *rule;
}

Optimizer TestOptimizer(std::string_view name, WeightDecayMode mode) {
  Optimizer optimizer = {.rule = SparseRule(name),
                         .hyper = {.lr = 0.2F,
                                   .eps = 0.01F,
                                   .beta1 = 0.8F,
                                   .beta2 = 0.95F,
                                   .weight_decay_mode = mode,
                                   .momentum = 0.7F,
                                   .eta = 0.6F,
                                   .l1 = 0.4F,
                                   .l2 = 1.5F}};
  if (optimizer.rule < 0) throw std::runtime_error("no rule is named " + std::string(name));
  if (ReferenceRuleOf(optimizer).decays || mode != WeightDecayMode::kNone) {
    optimizer.hyper.weight_decay = 0.3F;
  }
  return optimizer;
}

std::vector<Optimizer> EveryOptimizer() {
  std::vector<Optimizer> optimizers;
  for (const ReferenceRule& rule : kRules) {
    optimizers.push_back(TestOptimizer(rule.name));
    if (!rule.has_decay_modes) continue;
    optimizers.push_back(TestOptimizer(rule.name, WeightDecayMode::kL2));
    optimizers.push_back(TestOptimizer(rule.name, WeightDecayMode::kDecoupled));
  }
  return optimizers;
}

std::string Describe(const Optimizer& optimizer) {
  constexpr const char* kModes[] = {"", " (l2)", " (decoupled)"};
  return std::string(SparseRules()[optimizer.rule].name) +
         kModes[static_cast<int>(optimizer.hyper.weight_decay_mode)];
}

}  // namespace shoal
