#include "engine/dense/task_heads.h"

#include <cmath>

namespace shoal {
namespace {

TaskHead HeadOf(const TaskConfig& task, double negative_rate) {
  TaskHead head = {
      .loss = task.loss, .given = task.given.value_or(TaskHead::kNone), .weight = task.weight};
  if (task.loss != LossKind::kBinary) {
    head.shift = static_cast<float>(task.mean.value_or(0));
    head.unit = static_cast<float>(task.deviation.value_or(1));
  } else if (!task.given) {  // Dropping the given task's negatives leaves this one's odds alone.
    head.shift = static_cast<float>(std::log(negative_rate));
  }
  return head;
}

}  // namespace

TaskHeads::TaskHeads(const LayerContext& context, const Config& config,
                     std::span<const LayerInput> inputs)
    : parameters_(&context.parameters) {
  const std::vector<GraphTask>& tasks = config.model.graph.tasks();
  SHOAL_CHECK(tasks.size() == config.tasks.size() && std::ssize(tasks) <= kMaxTasks);
  const auto for_each_task = [&] {
    return context.arena.New<float>(context.samples * std::ssize(tasks));
  };
  losses_ = {.type = context.type,
             .rows = context.samples,
             .tasks = static_cast<int>(tasks.size()),
             .stride = context.samples,
             .logits = for_each_task(),
             .grad_logits = for_each_task(),
             .losses = context.arena.New<float>(context.samples),
             .outputs = for_each_task()};
  for (int task = 0; task < losses_.tasks; ++task) {
    losses_.heads[task] = HeadOf(config.tasks[task], config.data.negative_rate);
    int place = 0;
    for (const LogitTerm& of_graph : tasks[task].terms) {
      const LayerInput& input = inputs[terms_.size()];
      Term& term = terms_.emplace_back(Term{task, place++, input});
      if (!of_graph.layer) {
        term.unused_sums = context.NewStripSums(input.width);
        continue;
      }
      const LinearShape& layer = *of_graph.layer;
      // A wide part starts at 0, so that a trained task that gains one predicts as it did.
      term.weights = context.parameters.AddSummedVector(
          {layer.weight()}, input.width,
          term.place == 0 ? InitialValues::ForFanIn(input.width) : InitialValues());
      if (layer.has_bias)
        biases_.push_back(context.parameters.AddScalar(layer.bias(), input.width));
    }
  }
}

const float* TaskHeads::WeightsOf(const Term& term) const {
  return term.weights ? parameters_->Master(*term.weights).At<float>(0) : nullptr;
}

void TaskHeads::Forward(LayerQueue& queue, const Targets& targets, int64_t samples) const {
  TaskLosses op = losses_;
  op.rows = samples;
  op.targets = targets;
  for (const Term& term : terms_) {
    TaskHead& head = op.heads[term.task];
    head.terms[term.place] = {term.input.values.data, WeightsOf(term),
                              static_cast<int32_t>(term.input.width),
                              static_cast<int32_t>(term.input.values.stride)};
    head.bias = parameters_->Master(biases_[term.task]).At<float>(0);
  }
  queue.Launch(op);
}

void TaskHeads::SumLoss(Stream& stream, float* loss) const {
  LayerQueue(stream).Launch(
      SumVector{.values = losses_.losses, .count = losses_.rows, .sum = loss});
}

void TaskHeads::BackwardData(LayerQueue& queue) const {
  for (const Term& term : terms_) {
    queue.Launch(LogitBackward{
        .input = term.input.values,
        .width = term.input.width,
        .weights = WeightsOf(term),
        .grad_logits = GradLogits(term.task),
        .grad_input = term.input.gradient,
        .adds = term.input.adds,
        .strip_sums = term.weights ? parameters_->StripSums(*term.weights) : term.unused_sums});
  }
}

void TaskHeads::BackwardWeights(LayerQueue& queue) const {
  for (int task = 0; task < losses_.tasks; ++task) {
    queue.Launch(SumVector{.values = GradLogits(task),
                           .count = losses_.rows,
                           .sum = parameters_->Gradient(biases_[task]).At<float>(0)});
  }
}

}  // namespace shoal
