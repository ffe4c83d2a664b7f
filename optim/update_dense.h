// One pass that updates every dense parameter and refreshes its narrow copy and its average.
#pragma once

#include "kernels/runtime/floats.h"
#include "optim/step_values.h"

namespace shoal {

// Leaves Σ values² as kParts partial sums, each taken in a fixed order.
struct SumSquares {
  static constexpr int kParts = 512;

  const float* values = nullptr;
  int64_t count = 0;  // A multiple of 4.
  float* sums = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

struct UpdateDense {
  static constexpr int kVector = 4;

  Optimizer optimizer;
  int64_t count = 0;  // A multiple of kVector.
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* states = nullptr;      // [state][count]
  Bf16* narrow_copy = nullptr;  // May be null.
  const StepValues* step = nullptr;
  const int32_t* skip = nullptr;  // Nothing is written unless this is zero.
  uint64_t* dropped = nullptr;  // Counts the parameters left alone for a result that is not finite.
  // With this, the squared norm of all gradients, they are scaled down to a norm of `clip_norm`.
  const float* squared_norm = nullptr;
  float clip_norm = 0;
  // May be null. It becomes a + (w - a) * max(1 - average_decay, 1 / step).
  float* average = nullptr;
  float average_decay = 0;

  // As torch.nn.utils.clip_grad_norm_.
  SHOAL_HOST_DEVICE float GradientFactor() const {
    return squared_norm == nullptr ? 1 : fminf(1, clip_norm / (sqrtf(*squared_norm) + 1e-6F));
  }

  // Updates the kVector parameters from `first` on.
  template <typename R>
  SHOAL_HOST_DEVICE void Apply(const R& rule, float gradient_factor, int64_t first) const {
    auto w = LoadFloats<kVector>(weights + first);
    const auto g = LoadFloats<kVector>(gradients + first);
    Floats<kVector> state[R::kElementStates];
    for (int s = 0; s < R::kElementStates; ++s) {
      state[s] = LoadFloats<kVector>(states + s * count + first);
    }
    for (int i = 0; i < kVector; ++i) {
      Element e = {w[i], g[i] * gradient_factor, {}};
      for (int s = 0; s < R::kElementStates; ++s) e.state[s] = state[s][i];
      rule(e);
      bool finite = IsWithin(e.w);
      for (int s = 0; s < R::kElementStates; ++s) finite &= IsWithin(e.state[s]);
      if (!finite) {
        CountDroppedUpdate(dropped);
        continue;
      }
      w[i] = e.w;
      for (int s = 0; s < R::kElementStates; ++s) state[s][i] = e.state[s];
    }
    StoreFloats(weights + first, w);
    for (int s = 0; s < R::kElementStates; ++s) StoreFloats(states + s * count + first, state[s]);
    if (narrow_copy != nullptr) StoreFloats(narrow_copy + first, w);
    if (average == nullptr) return;
    const float rate = fmaxf(1 - average_decay, 1 / static_cast<float>(step->step));
    auto a = LoadFloats<kVector>(average + first);
    for (int i = 0; i < kVector; ++i) a[i] += (w[i] - a[i]) * rate;
    StoreFloats(average + first, a);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
