// The tasks' last layers with their losses, and the flag that a bad loss raises.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/dense/layer_kinds.h"
#include "kernels/dense/row_ops.h"

namespace shoal {

// What the losses need of a batch, in device memory. A prediction needs none of it.
struct Targets {
  const float* labels = nullptr;  // [row][task]; NaN for a missing one.
  const float* weights = nullptr;
  const float* scale = nullptr;  // One value: 1 / the real samples of the global batch.
  // [task]: for next_item, 1 / the tokens of the global batch that it predicts, or 0 without any.
  const float* token_scales = nullptr;
  const uint64_t* candidate_keys = nullptr;  // [task][row], for retrieval.
};

// A task's logit is its bias plus input·weights for each of its terms.
struct TaskHead {
  static constexpr int kMostTerms = 3;
  static constexpr int kNone = -1;

  struct Term {
    const void* input = nullptr;     // Padded rows; null past the last term.
    const float* weights = nullptr;  // Null for ones.
    int32_t width = 0;
    int32_t stride = 0;
  };
  Term terms[kMostTerms];
  const float* bias = nullptr;
  LossKind loss = LossKind::kBinary;
  int given = kNone;  // An earlier task, whose probability multiplies this one's.
  float weight = 1;
  // A regression's logit stands for (label − shift) / unit. A binary one is shifted in a
  // prediction.
  float shift = 0;
  float unit = 1;
};

// With labels, this gives each row's loss, scale · Σ weights · the task's loss, and its derivative
// by each logit. Without, it gives `outputs`: the logit of a binary task's whole probability, or a
// regression's value. It leaves out the matching tasks.
struct TaskLosses : RowOp<TaskLosses> {
  DType type = DType::kFp32;
  int64_t rows = 0;
  int tasks = 0;
  Targets targets;
  int64_t stride = 0;
  float* logits = nullptr;       // [task][stride]
  float* grad_logits = nullptr;  // Likewise.
  float* losses = nullptr;       // [row]
  float* outputs = nullptr;      // [row][task]
  TaskHead heads[kMaxTasks];

  // Few lanes, since one of them computes the losses alone.
  RowGrid grid() const { return {type, rows, 1, int64_t{8} * kColumnGroup}; }

  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int task = 0; task < tasks; ++task) {
      if (IsMatching(heads[task].loss)) continue;
      const float logit = lanes.Sum(Dot<T>(heads[task], row, lanes)) + *heads[task].bias;
      if (lanes.index == 0) logits[task * stride + row] = logit;
    }
    if (lanes.index != 0) return;
    float loss = 0;
    for (int task = 0; task < tasks; ++task) {
      if (IsMatching(heads[task].loss)) continue;
      if (targets.labels == nullptr) {
        outputs[row * tasks + task] = Output(task, row);
      } else {
        loss += Loss(task, row);
      }
    }
    losses[row] = loss;
  }

  template <typename T>
  SHOAL_HOST_DEVICE static ColumnGroup Dot(const TaskHead& head, int64_t row, RowLanes lanes) {
    ColumnGroup sum = {};
    for (const TaskHead::Term& term : head.terms) {
      const T* input = static_cast<const T*>(term.input) + row * term.stride;
      for (int col = lanes.first_col(); col < term.width; col += lanes.col_step()) {
        const auto values = LoadFloats<kColumnGroup>(input + col);
        const ColumnGroup weights = LogitWeights(term.weights, term.width, col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += values[i] * weights[i];
      }
    }
    return sum;
  }

  // Only exp(-|x|) is formed, which cannot overflow.
  SHOAL_HOST_DEVICE static float LogSigmoid(float x) {
    return (x > 0 ? 0 : x) - log1pf(expf(-fabsf(x)));
  }

  struct LogChances {
    float yes;
    float no;
  };
  // p is the product of the sigmoids along the chain of given tasks. 1 − p is summed from the
  // chances that each is the first to fail, so it never cancels.
  SHOAL_HOST_DEVICE LogChances ChainedChances(int task, int64_t row, bool shifted) const {
    LogChances chances = {0, -INFINITY};
    for (int link = task; link != TaskHead::kNone; link = heads[link].given) {
      const float logit = logits[link * stride + row] + (shifted ? heads[link].shift : 0);
      const float fails = chances.yes + LogSigmoid(-logit);
      chances.no = link == task ? fails : fails - LogSigmoid(fails - chances.no);
      chances.yes += LogSigmoid(logit);
    }
    return chances;
  }

  SHOAL_HOST_DEVICE float Output(int task, int64_t row) const {
    const TaskHead& head = heads[task];
    if (head.given == TaskHead::kNone) return logits[task * stride + row] * head.unit + head.shift;
    const LogChances chances = ChainedChances(task, row, /*shifted=*/true);
    return chances.yes - chances.no;
  }

  // Writes the gradient of this task's logit, and adds to those of the tasks that it is given.
  SHOAL_HOST_DEVICE float Loss(int task, int64_t row) const {
    const TaskHead& head = heads[task];
    const float* labels = targets.labels + row * tasks;
    float label = labels[task];
    for (int link = head.given; link != TaskHead::kNone; link = heads[link].given) {
      label = JointLabel(label, labels[link]);
    }
    // A missing label weighs nothing, but a logit that is not finite still spoils the loss.
    const bool missing = label != label;
    const float weight = missing ? 0 : head.weight * targets.weights[row] * *targets.scale;
    if (missing) label = 0;
    const float logit = logits[task * stride + row];
    float& grad = grad_logits[task * stride + row];

    if (IsRegression(head.loss)) {
      const float error = logit - (missing ? 0 : (label - head.shift) / head.unit);
      const bool linear = head.loss == LossKind::kHuber && fabsf(error) > 1;
      grad = weight * (linear ? copysignf(1, error) : error);
      return weight * (linear ? fabsf(error) - 0.5F : 0.5F * error * error);
    }
    if (head.given == TaskHead::kNone) {
      const float small = expf(-fabsf(logit));
      grad = weight * ((logit < 0 ? small : 1) / (1 + small) - label);
      return weight * ((logit < 0 ? -label : 1 - label) * logit + log1pf(small));
    }
    const LogChances chances = ChainedChances(task, row, /*shifted=*/false);
    grad = 0;
    for (int link = task; link != TaskHead::kNone; link = heads[link].given) {
      const float fails = LogSigmoid(-logits[link * stride + row]);
      grad_logits[link * stride + row] +=
          weight * ((1 - label) * expf(chances.yes - chances.no + fails) - label * expf(fails));
    }
    return -weight * (label * chances.yes + (1 - label) * chances.no);
  }
};

// *sum = Σ values, in a fixed order. For vectors as long as a batch.
struct SumVector {
  const float* values = nullptr;
  int64_t count = 0;
  float* sum = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// *flag = 1 if *value is infinite or NaN, else 0.
struct FlagNonFinite {
  const float* value = nullptr;
  int32_t* flag = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
