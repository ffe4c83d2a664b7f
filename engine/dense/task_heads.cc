#include "engine/dense/task_heads.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/dense/matching/next_item_loss.h"
#include "engine/dense/matching/retrieval_loss.h"
#include "kernels/retrieval/work.h"

namespace shoal {
namespace {

TaskHead HeadOf(const TaskConfig& task, double negative_rate) {
  TaskHead head = {
      .loss = task.loss, .given = task.given.value_or(TaskHead::kNone), .weight = task.weight};
  if (IsRegression(task.loss)) {
    head.shift = static_cast<float>(task.mean.value_or(0));
    head.unit = static_cast<float>(task.deviation.value_or(1));
  } else if (!task.given) {  // Dropping the given task's negatives leaves this one's odds alone.
    head.shift = static_cast<float>(std::log(negative_rate));
  }
  return head;
}

}  // namespace

TaskHeads::TaskHeads(const LayerContext& context, const Config& config,
                     std::span<const LayerInput> inputs, std::span<const NegativeRows> negatives)
    : parameters_(&context.parameters),
      global_batch_(config.train.batch),
      loss_count_(context.samples) {
  const std::vector<GraphTask>& tasks = config.model.graph.tasks();
  SHOAL_CHECK(tasks.size() == config.tasks.size() && std::ssize(tasks) <= kMaxTasks);
  const auto for_each_task = [&] {
    return context.arena.New<float>(context.samples * std::ssize(tasks));
  };
  const int64_t matching = std::ranges::count_if(config.tasks, IsMatching, &TaskConfig::loss);
  losses_ = {.type = context.type,
             .rows = context.samples,
             .tasks = static_cast<int>(tasks.size()),
             .stride = context.samples,
             .logits = for_each_task(),
             .grad_logits = for_each_task(),
             .losses = context.arena.New<float>(context.samples + matching),
             .outputs = for_each_task()};
  const int64_t width = MatchWidth(config);
  vectors_ = FloatMatrix(context.arena.New<float>(context.samples * width), context.samples, width);

  for (int index = 0; index < losses_.tasks; ++index) {
    const TaskConfig& settings = config.tasks[index];
    losses_.heads[index] = HeadOf(settings, config.data.negative_rate);
    const std::span<const LayerInput> own = inputs.first(tasks[index].Inputs().size());
    inputs = inputs.subspan(own.size());
    Task& task = tasks_.emplace_back();
    if (!IsMatching(settings.loss)) {
      AddTerms(context, tasks[index], own);
      continue;
    }
    float* loss = losses_.losses != nullptr ? losses_.losses + loss_count_++ : nullptr;
    const MatchTask match = {index, settings.weight, settings.temperature, own[0], own[1], loss};
    task.match = match;
    task.columns = MatchColumnsOf(config, index);
    if (!context.parameters.trainable()) continue;
    if (settings.loss == LossKind::kNextItem) {
      task.match_loss = std::make_unique<NextItemLoss>(context, match, negatives.front());
      negatives = negatives.subspan(1);
    } else {
      auto retrieval = std::make_unique<RetrievalLoss>(context, match);
      retrievals_.push_back(retrieval.get());
      task.match_loss = std::move(retrieval);
    }
  }
}

// They are the last task's.
void TaskHeads::AddTerms(const LayerContext& context, const GraphTask& of_graph,
                         std::span<const LayerInput> inputs) {
  Task& task = tasks_.back();
  for (size_t place = 0; place < inputs.size(); ++place) {
    const int64_t width = inputs[place].width;
    Term& term = task.terms.emplace_back(Term{inputs[place]});
    const std::optional<LinearShape>& layer = of_graph.terms[place].layer;
    if (!layer) {
      term.unused_sums = context.NewStripSums(width);
      continue;
    }
    // A wide part starts at 0, so that a trained task that gains one predicts as it did.
    term.weights = context.parameters.AddSummedVector(
        {layer->weight()}, width, place == 0 ? InitialValues::ForFanIn(width) : InitialValues());
    if (layer->has_bias) task.bias = context.parameters.AddScalar(layer->bias(), width);
  }
}

const float* TaskHeads::WeightsOf(const Term& term) const {
  return term.weights ? parameters_->Master(*term.weights).At<float>(0) : nullptr;
}

void TaskHeads::Forward(LayerQueue& queue, const Targets& targets, int64_t samples) const {
  ForwardLabelled(queue, targets, samples);
  for (const Task& task : tasks_) {
    if (!task.match) continue;
    targets.labels != nullptr ? task.match_loss->Forward(queue, targets)
                              : PredictMatch(queue, task, samples);
  }
}

void TaskHeads::ForwardLabelled(LayerQueue& queue, const Targets& targets, int64_t samples) const {
  TaskLosses op = losses_;
  op.rows = samples;
  op.targets = targets;
  bool has_any = false;
  for (int index = 0; index < op.tasks; ++index) {
    const Task& task = tasks_[index];
    if (task.match) continue;
    has_any = true;
    TaskHead::Term* next = op.heads[index].terms;
    for (const Term& term : task.terms) {
      *next++ = {term.input.values.data, WeightsOf(term), static_cast<int32_t>(term.input.width),
                 static_cast<int32_t>(term.input.values.stride)};
    }
    op.heads[index].bias = parameters_->Master(task.bias).At<float>(0);
  }
  if (has_any) queue.Launch(op);
}

void TaskHeads::PredictMatch(LayerQueue& queue, const Task& task, int64_t samples) const {
  const MatchTask& match = task.match.value();
  MatchPairs op = {.queries = match.query.values,
                   .candidates = match.candidate.values,
                   .pairs = vectors_.Block(0, task.columns.query, samples, 2 * task.columns.width),
                   .cosines = FloatMatrix(outputs(), samples, tasks()).Columns(match.index, 1)};
  if (const Sequence* items = match.candidate.sequence) {
    op.offsets = items->batch().offsets;
    op.samples_each = items->samples_each();
  }
  queue.LaunchApart(op);
}

void TaskHeads::ShareCandidates(Arena& arena, int rank, int ranks) {
  shares_candidates_ = ranks > 1 && !retrievals_.empty();
  if (!shares_candidates_) return;
  for (RetrievalLoss* loss : retrievals_) loss->ShareCandidates(arena, global_batch_, rank, ranks);
}

std::vector<AllToAll> TaskHeads::CandidateGathers() const {
  std::vector<AllToAll> exchanges;
  for (const RetrievalLoss* loss : retrievals_) loss->ListGathers(exchanges);
  return exchanges;
}

void TaskHeads::ScoreCandidates(Stream& stream, const Targets& targets) const {
  LayerQueue queue(stream);
  for (const RetrievalLoss* loss : retrievals_) loss->Score(queue, targets);
}

std::vector<AllToAll> TaskHeads::GradientReturns() const {
  std::vector<AllToAll> exchanges;
  for (const RetrievalLoss* loss : retrievals_) loss->ListReturns(exchanges);
  return exchanges;
}

void TaskHeads::SumLoss(Stream& stream, float* loss) const {
  LayerQueue(stream).Launch(SumVector{.values = losses_.losses, .count = loss_count_, .sum = loss});
}

// LayerInput::adds holds for this order: the tasks', and in each that of its inputs.
void TaskHeads::BackwardData(LayerQueue& queue) const {
  for (int index = 0; index < losses_.tasks; ++index) {
    const Task& task = tasks_[index];
    if (task.match) task.match_loss->BackwardData(queue);
    for (const Term& term : task.terms) {
      queue.Launch(LogitBackward{
          .input = term.input.values,
          .width = term.input.width,
          .weights = WeightsOf(term),
          .grad_logits = GradLogits(index),
          .grad_input = term.input.gradient,
          .adds = term.input.adds,
          .strip_sums = term.weights ? parameters_->StripSums(*term.weights) : term.unused_sums});
    }
  }
}

void TaskHeads::BackwardWeights(LayerQueue& queue) const {
  for (int index = 0; index < losses_.tasks; ++index) {
    if (tasks_[index].match) continue;
    queue.Launch(SumVector{.values = GradLogits(index),
                           .count = losses_.rows,
                           .sum = parameters_->Gradient(tasks_[index].bias).At<float>(0)});
  }
}

}  // namespace shoal
