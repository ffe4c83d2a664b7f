#include "engine/dense/activation_stage.h"

#include <cmath>

namespace shoal {

ActivationRule WithDropout(ActivationRule rule, double rate, const DropoutSource& source,
                           std::span<const uint64_t> name_hashes) {
  if (rate == 0) return rule;
  rule.training_step = source.training_step;
  rule.first_sample = source.first_sample;
  rule.least_kept = std::lround(std::ldexp(rate, ActivationRule::kDrawBits));
  rule.kept_factor = static_cast<float>(1 / (1 - rate));
  for (size_t i = 0; i < name_hashes.size(); ++i) {
    rule.keys[i] = RandomBits(source.seed, name_hashes[i]);
  }
  return rule;
}

ActivationStage::ActivationStage(const LayerCall& call, const Activate& settings, const Matrix* x)
    : parameters_(&call.context.parameters),
      dropout_(&call.context.dropout),
      settings_(settings),
      width_(static_cast<int>(call.nodes[0]->shape.width)),
      output_(call.output) {
  const LayerContext& context = call.context;
  std::vector<std::string> scales;
  std::vector<std::string> biases;
  for (const GraphNode* node : call.nodes) {
    const std::string& name = call.graph.values()[node->output].name;
    name_hashes_.push_back(HashName(name));
    scales.push_back(NormScale(name));
    biases.push_back(NormBias(name));
  }
  if (settings.dropout > 0 && parameters_->trainable()) {
    context.dropout.Enable(context.arena);
    if (context.sequence != nullptr) context.sequence->AskForPlaces(context.arena);
  }

  const bool backward_reads_x =
      parameters_->trainable() && (settings.norm || (settings.activation != Nonlinearity::kNone &&
                                                     settings.activation != Nonlinearity::kRelu));
  if (x != nullptr) {
    x_ = *x;
    unused_sums_ = context.NewStripSums(width_);
  } else {
    x_ = backward_reads_x ? context.NewMatrix(output_.width) : output_.values;
  }
  if (settings.norm) {
    norm_ = {context.AddSummedVector(scales, width_, {.centre = 1}),
             context.AddSummedVector(biases, width_, {}),
             context.arena.New<NormOperands::Moments>(context.samples * std::ssize(call.nodes))};
  } else if (x != nullptr || settings != Activate{}) {
    output_.fp8->cast_by_writer = true;
    // A ReLU's backward reads the output in the place of x.
    if (settings.activation == Nonlinearity::kRelu) ++output_.fp8->bf16_readers;
  }
}

ActivationRule ActivationStage::Rule() const {
  ActivationRule rule = {.width = width_, .kind = settings_.activation};
  if (output_.sequence != nullptr) rule.token_places = output_.sequence->places();
  return WithDropout(rule, settings_.dropout, *dropout_, name_hashes_);
}

NormOperands ActivationStage::Operands(int64_t samples) const {
  return {.x = FirstRows(x_, samples),
          .scale = parameters_->Master(norm_->scale).At<float>(0),
          .bias = parameters_->Master(norm_->bias).At<float>(0),
          .moments = norm_->moments,
          .layers = static_cast<int>(name_hashes_.size()),
          .rule = Rule()};
}

void ActivationStage::Forward(LayerQueue& queue, int64_t samples) const {
  const Matrix output = FirstRows(output_.values, samples);
  if (norm_) return queue.Launch(NormForward{.norm = Operands(samples), .output = output});
  const bool in_place = x_.data == output.data;
  if (in_place && settings_ == Activate{}) return;
  output_.fp8->Write(queue, ActivateForward{.x = FirstRows(x_, samples),
                                            .output = output,
                                            .keeps_product = !in_place,
                                            .rule = Rule()});
}

void ActivationStage::Backward(LayerQueue& queue, const Matrix& grad_x,
                               const Linear* product) const {
  const Matrix bias_sums = product != nullptr ? product->bias_sums() : unused_sums_;
  if (!norm_) {
    const ActivateBackward op = {
        .grad_output = output_.Live(output_.gradient),
        .x = settings_.activation == Nonlinearity::kNone ? Matrix() : output_.Live(x_),
        .grad_x = grad_x,
        .strip_sums = bias_sums,
        .rule = Rule()};
    return product != nullptr ? product->MakeGradient(queue, op) : queue.Launch(op);
  }
  const NormOperands norm = Operands(grad_x.rows);
  queue.Launch(NormGradientMeans{.norm = norm, .grad_output = output_.gradient});
  const Matrix scale_sums = parameters_->StripSums(norm_->scale);  // All three have its strips.
  queue.Launch(NormBackward{.norm = norm,
                            .grad_output = output_.gradient,
                            .grad_x = grad_x,
                            .strip_sums = {FirstRows(bias_sums, scale_sums.rows), scale_sums,
                                           parameters_->StripSums(norm_->bias)}});
  if (product != nullptr) product->TakeGradient(queue, grad_x);
}

}  // namespace shoal
