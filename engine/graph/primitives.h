// The operations that a model is made of. Each is a struct of settings with three rules, which
// stand side by side in its file in engine/dense/primitives/: its shape, its layer and its ONNX.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/dense/layer_kinds.h"
#include "kernels/runtime/status.h"

namespace shoal {

class Layer;
struct LayerCall;
struct OnnxCall;

// By Nonlinearity.
inline constexpr std::string_view kNonlinearityNames[] = {"none", "relu", "gelu", "silu",
                                                          "sigmoid"};

// The parameters of y = x·Wᵀ + b, where W is [outputs, inputs] and b is [1, outputs].
struct LinearShape {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool has_bias = true;

  std::string weight() const { return Cat("dense.", name, ".weight"); }
  std::string bias() const { return Cat("dense.", name, ".bias"); }
};

// The parameters of a node's layer norm, each [1, width].
inline std::string NormScale(const std::string& node) { return Cat("dense.", node, ".norm.scale"); }
inline std::string NormBias(const std::string& node) { return Cat("dense.", node, ".norm.bias"); }

// What an hstu node adds to the token at each position: [positions, width].
inline std::string PositionVectors(const std::string& node) {
  return Cat("dense.", node, ".positions");
}

// What a shape rule derives from a node's name and the widths of its inputs.
struct NodeShape {
  int64_t width = 0;
  std::vector<LinearShape> products;
  bool has_norm = false;
  // The work beside the products, in the forward pass of one sample or token.
  int64_t other_flops = 0;
  int64_t positions = 0;  // The rows of its PositionVectors, if it has any.
  bool pools = false;     // It reads a sequence, and gives one vector for each sample.
};

using Widths = std::span<const int64_t>;

// How many values a primitive reads.
enum class Arity { kOne, kSeveral, kSeveralDistinct };

// Whether a primitive's inputs are vectors of samples, or sequences.
enum class InputRows {
  kSamples,
  kEither,         // All of one kind. It treats a token as it does a sample.
  kSequenceFirst,  // One sequence, and then vectors of samples.
};

// Which columns of a wider matrix a layer can write its output into, where a group is
// kColumnGroup columns.
enum class OutputColumns { kAny, kFromStartOfGroup, kWholeGroups };

// A layer norm, an activation and dropout, in that order. Each may be left out.
struct Activate {
  static constexpr char kName[] = "activate";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kEither;

  bool norm = false;
  Nonlinearity activation = Nonlinearity::kNone;
  double dropout = 0;

  bool operator==(const Activate&) const = default;
  void ListSettings(const auto& visit) {
    visit("norm", norm);
    visit("activation", activation);
    visit("dropout", dropout);
  }
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// x·Wᵀ + b, and then `after`.
struct FullyConnected {
  static constexpr char kName[] = "linear";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kEither;

  int64_t width = 0;
  Activate after;

  bool operator==(const FullyConnected&) const = default;
  void ListSettings(const auto& visit) {
    visit("width", width);
    after.ListSettings(visit);
  }
  // Whether the product's kernel does all of `after`.
  bool IsPlain() const {
    return after == Activate{} || after == Activate{.activation = Nonlinearity::kRelu};
  }
  OutputColumns Writes() const {
    return IsPlain() ? OutputColumns::kFromStartOfGroup : OutputColumns::kWholeGroups;
  }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// The inputs side by side.
struct Concat {
  static constexpr char kName[] = "concat";
  static constexpr Arity kArity = Arity::kSeveral;
  static constexpr InputRows kReads = InputRows::kEither;

  void ListSettings(const auto& /*visit*/) {}
  static OutputColumns Writes() { return OutputColumns::kAny; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// The sum of two or more inputs of one width. An input of width 1 is spread.
struct AddValues {
  static constexpr char kName[] = "add";
  static constexpr Arity kArity = Arity::kSeveral;
  static constexpr InputRows kReads = InputRows::kEither;

  void ListSettings(const auto& /*visit*/) {}
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// Their product, likewise.
struct MultiplyValues {
  static constexpr char kName[] = "multiply";
  static constexpr Arity kArity = Arity::kSeveral;
  static constexpr InputRows kReads = InputRows::kEither;

  void ListSettings(const auto& /*visit*/) {}
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// DLRM's interaction. It cuts the input into vectors of `dim` values, and gives the first `kept`
// values, which are none or one vector, and then the dot products of all pairs of vectors.
struct DotPairs {
  static constexpr char kName[] = "dot";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kSamples;

  int64_t dim = 0;
  int64_t kept = 0;

  void ListSettings(const auto& visit) {
    visit("dim", dim);
    visit("kept", kept);
  }
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// A factorization machine's interaction. It cuts the input into vectors e of `dim` values, and
// gives ½((Σ e)² − Σ e²), element by element.
struct FactorizedPairs {
  static constexpr char kName[] = "fm";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kSamples;

  int64_t dim = 0;

  void ListSettings(const auto& visit) { visit("dim", dim); }
  static OutputColumns Writes() { return OutputColumns::kFromStartOfGroup; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// DCN-v2's interaction: from x = x0, each layer makes x ← x0 ⊙ (U·V·x + c) + x.
struct CrossLayers {
  static constexpr char kName[] = "cross";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kSamples;

  int64_t layers = 0;
  int64_t rank = 0;  // With 0, U is square and there is no V.

  void ListSettings(const auto& visit) {
    visit("layers", layers);
    visit("rank", rank);
  }
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// Σ softmax(gate)_e · expert_e, where the first input is the gate and the others are the experts.
struct Mixture {
  static constexpr char kName[] = "mix";
  static constexpr Arity kArity = Arity::kSeveralDistinct;
  static constexpr InputRows kReads = InputRows::kSamples;

  void ListSettings(const auto& /*visit*/) {}
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// DIN's attention of a query, the second input, over a history: see
// kernels/attention/target_attention.h. Its layers are NAME.0, NAME.1, ... and NAME.score.
struct TargetAttention {
  static constexpr char kName[] = "target_attention";
  static constexpr Arity kArity = Arity::kSeveral;
  static constexpr InputRows kReads = InputRows::kSequenceFirst;

  std::vector<int> widths;

  void ListSettings(const auto& visit) { visit("widths", widths); }
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// HSTU's layers on a sequence, as docs/reference/models.md defines them. A second input is a
// candidate, which follows the history as one more token, and whose output is then the node's. A
// token past the last position takes that position's vector.
struct HstuLayers {
  static constexpr char kName[] = "hstu";
  static constexpr Arity kArity = Arity::kSeveral;
  static constexpr InputRows kReads = InputRows::kSequenceFirst;
  // The products of layer I, which are named NAME.I.u and so on.
  static constexpr const char* kProducts[] = {"u", "v", "q", "k", "out"};

  int64_t layers = 0;
  int64_t heads = 0;
  int64_t max_length = 0;
  double dropout = 0;

  void ListSettings(const auto& visit) {
    visit("layers", layers);
    visit("heads", heads);
    visit("max_length", max_length);
    visit("dropout", dropout);
  }
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

// The last token of a sequence, or zeros.
struct LastToken {
  static constexpr char kName[] = "last";
  static constexpr Arity kArity = Arity::kOne;
  static constexpr InputRows kReads = InputRows::kSequenceFirst;

  void ListSettings(const auto& /*visit*/) {}
  static OutputColumns Writes() { return OutputColumns::kWholeGroups; }
  absl::StatusOr<NodeShape> Shape(const std::string& name, Widths inputs) const;
  std::unique_ptr<Layer> NewLayer(const LayerCall& call) const;
  std::string ToOnnx(const OnnxCall& call) const;
};

using Primitive =
    std::variant<FullyConnected, Activate, Concat, AddValues, MultiplyValues, DotPairs,
                 FactorizedPairs, CrossLayers, Mixture, TargetAttention, HstuLayers, LastToken>;

}  // namespace shoal
