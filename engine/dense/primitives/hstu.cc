#include <cmath>
#include <optional>

#include "engine/dense/activation_stage.h"
#include "engine/export/onnx/attention.h"
#include "engine/export/onnx/model.h"
#include "kernels/attention/work.h"

namespace shoal {
namespace {

// The columns of the first product's result, in the order of HstuLayers::kProducts.
enum HstuPart { kGates, kValues, kQueries, kKeys, kHstuParts };

constexpr float kProjectionDeviation = 0.02F;
// The gradient of the positions is summed in strips of this many histories, up to so many strips.
constexpr int64_t kHistoriesPerStrip = 32;
constexpr int64_t kMostPositionStrips = 64;

// One of the block's layers, with what its backward needs. The layers of a model that does not
// train share their matrices.
struct HstuLevel {
  struct Matrices {
    NormedRows normed;
    Matrix projected;  // Before the SiLU.
    Matrix activated;
    Matrix attended;
    PlainNorm* attended_norms = nullptr;
    Matrix gated;
    Matrix grad_projected;
    Matrix grad_input;
  };

  Linear projection;
  Linear output;
  uint64_t name_hash;
  Matrices own;
};

class HstuStack : public Layer {
 public:
  HstuStack(const HstuLayers& settings, const LayerCall& call)
      : settings_(settings),
        parameters_(&call.context.parameters),
        dropout_(&call.context.dropout),
        input_(call.inputs[0]),
        output_(call.output),
        sequence_(*input_.sequence),
        width_(static_cast<int>(input_.width)),
        position_count_(call.nodes[0]->shape.positions) {
    const LayerContext context = call.context.ForTokens(sequence_);
    const std::string& name = call.graph.values()[call.nodes[0]->output].name;
    name_hash_ = HashName(name);
    if (settings.dropout > 0 && parameters_->trainable()) context.dropout.Enable(context.arena);
    positions_ = context.parameters.AddMatrix(PositionVectors(name), position_count_, width_,
                                              InitialValues::ForFanIn(width_));
    x_ = context.NewMatrix(width_);
    scratch_ = context.NewMatrix(width_);
    if (call.inputs.size() > 1) {
      candidates_ = call.inputs[1];
      places_ = context.arena.New<int64_t>(sequence_.room());
      offsets_ = context.arena.New<int32_t>(call.context.samples + 1);
      candidate_counts_ = context.arena.New<int32_t>(call.context.samples + 1);
    } else {
      sequence_.AskForPlaces(context.arena);
    }
    grad_last_ = candidates_ ? context.NewGradient(width_) : output_.gradient;
    const int64_t strips =
        std::min(CeilDiv(call.context.samples, kHistoriesPerStrip), kMostPositionStrips);
    if (parameters_->trainable() && strips > 1) {
      position_sums_ = context.arena.NewMatrix(DType::kFp32, strips, position_count_ * x_.cols);
    }
    const std::vector<LinearShape>& products = call.nodes[0]->shape.products;
    for (auto first = products.begin(); first != products.end(); first += kHstuParts + 1) {
      AddLevel(context, {first, first + kHstuParts}, first[kHstuParts]);
    }
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    if (candidates_) {
      queue.LaunchApart(PlaceTokens{.offsets = sequence_.batch().offsets,
                                    .histories = sequence_.histories(),
                                    .appended = sequence_.samples_each(),
                                    .rows = sequence_.rows(),
                                    .places = places_,
                                    .new_offsets = offsets_,
                                    .appended_each = candidate_counts_});
    }
    queue.LaunchApart(HstuStart{.rows = Rows(),
                                .tokens = input_.values,
                                .candidates = candidates_ ? candidates_->values : Matrix(),
                                .positions = parameters_->Master(positions_),
                                .scale = Scale(),
                                .dropout = Dropout(name_hash_),
                                .x = Live(x_),
                                .normed = levels_[0].own.normed});
    for (const HstuLevel& level : levels_) ForwardThrough(queue, level);
    if (!candidates_) return;
    queue.LaunchApart(TakeLastTokens{.tokens = x_,
                                     .offsets = offsets_,
                                     .samples_each = sequence_.samples_each(),
                                     .one_each = true,
                                     .output = FirstRows(output_.values, samples)});
  }

  void BackwardData(LayerQueue& queue) const override {
    if (candidates_) {
      queue.LaunchApart(PassToLastTokens{.grad_output = output_.gradient,
                                         .offsets = offsets_,
                                         .places = places_,
                                         .grad_tokens = Live(grad_last_)});
    }
    for (size_t i = levels_.size(); i-- > 0;) BackwardThrough(queue, levels_[i]);
    const Matrix grad_x = Live(levels_[0].own.grad_input);
    queue.LaunchApart(
        HstuStartBackward{.rows = Rows(),
                          .scale = Scale(),
                          .dropout = Dropout(name_hash_),
                          .grad_x = grad_x,
                          .grad_tokens = input_.gradient,
                          .grad_candidates = candidates_ ? candidates_->gradient : Matrix(),
                          .adds_to_tokens = input_.adds,
                          .adds_to_candidates = candidates_ && candidates_->adds});
    auto* sums = parameters_->Gradient(positions_).At<float>(0);
    const Matrix strips =
        position_sums_.rows > 0 ? position_sums_ : FloatMatrix(sums, 1, position_count_ * x_.cols);
    queue.LaunchApart(SumByPosition{.rows = Rows(), .grad_x = grad_x, .strip_sums = strips});
    if (position_sums_.rows > 0) queue.Launch(SumRows{position_sums_, sums});
  }

  void ListWeightGradients(std::vector<Gemm>& gemms) const override {
    for (const HstuLevel& level : levels_) {
      gemms.push_back(level.projection.WeightGradient(Live(level.own.normed.values),
                                                      Live(level.own.grad_projected)));
      gemms.push_back(level.output.WeightGradient(Live(level.own.gated), GradOutputOf(level)));
    }
  }

 private:
  void AddLevel(const LayerContext& context, const std::vector<LinearShape>& projections,
                const LinearShape& output) {
    const LinearStart normal = {.weights = {.deviation = kProjectionDeviation}};
    const LinearStart xavier = {.weights = {.range = std::sqrt(3 / static_cast<float>(width_))}};
    const bool shares = !levels_.empty() && !parameters_->trainable();
    levels_.push_back({Linear(context, projections, normal), Linear(context, {output}, xavier),
                       HashName(output.name), shares ? levels_[0].own : NewMatrices(context)});
  }

  HstuLevel::Matrices NewMatrices(const LayerContext& context) const {
    const int64_t all_parts = kHstuParts * x_.cols;
    const Matrix activated = context.NewMatrix(all_parts);
    return {.normed = {context.NewMatrix(width_), context.arena.New<PlainNorm>(context.samples)},
            .projected = parameters_->trainable() ? context.NewMatrix(all_parts) : activated,
            .activated = activated,
            .attended = context.NewMatrix(width_),
            .attended_norms = context.arena.New<PlainNorm>(context.samples),
            .gated = context.NewMatrix(width_),
            .grad_projected = context.NewGradient(all_parts),
            .grad_input = context.NewGradient(width_)};
  }

  void ForwardThrough(LayerQueue& queue, const HstuLevel& level) const {
    const HstuLevel::Matrices& own = level.own;
    level.projection.Forward(queue, Live(own.normed.values), Live(own.projected));
    queue.Launch(ActivateForward{.x = Live(own.projected),
                                 .output = Live(own.activated),
                                 .keeps_product = own.projected.data != own.activated.data,
                                 .rule = Silu()});
    queue.LaunchApart(
        HstuAttentionForward{.inputs = Attention(level),
                             .candidates = sequence_.batch().shared ? candidate_counts_ : nullptr,
                             .output = Live(own.attended).Columns(0, width_)});
    queue.LaunchApart(Gate(level));
    level.output.Forward(queue, Live(own.gated), Live(scratch_));
    const bool last = &level == &levels_.back();
    queue.LaunchApart(HstuResidual{.width = width_,
                                   .x = Live(x_),
                                   .change = scratch_,
                                   .sum = last && !candidates_ ? output_.values : x_,
                                   .normed = last ? NormedRows() : (&level + 1)->own.normed});
  }

  void BackwardThrough(LayerQueue& queue, const HstuLevel& level) const {
    const HstuLevel::Matrices& own = level.own;
    const Matrix grad_output = GradOutputOf(level);
    const Matrix grad_projected = Live(own.grad_projected);
    queue.Launch(ActivateBackward{.grad_output = grad_output,
                                  .grad_x = grad_output,
                                  .strip_sums = level.output.bias_sums(),
                                  .rule = {.width = width_}});
    level.output.BackwardData(queue, grad_output, Live(scratch_));
    queue.LaunchApart(HstuGateBackward{
        .forward = Gate(level), .grad = scratch_, .grad_u = Part(grad_projected, kGates)});
    queue.LaunchApart(HstuAttentionBackward{.inputs = Attention(level),
                                            .grad_output = Live(scratch_).Columns(0, width_),
                                            .grad_queries = Part(grad_projected, kQueries),
                                            .grad_keys = Part(grad_projected, kKeys),
                                            .grad_values = Part(grad_projected, kValues)});
    queue.Launch(ActivateBackward{.grad_output = grad_projected,
                                  .x = Live(own.projected),
                                  .grad_x = grad_projected,
                                  .strip_sums = level.projection.bias_sums(),
                                  .rule = Silu()});
    level.projection.BackwardData(queue, grad_projected, Live(own.grad_input));
    queue.LaunchApart(HstuResidualBackward{.width = width_,
                                           .normed = own.normed,
                                           .grad_output = grad_output,
                                           .grad = Live(own.grad_input)});
  }

  Matrix Live(const Matrix& matrix) const { return input_.Live(matrix); }
  Matrix Part(const Matrix& all, HstuPart part) const {
    return Live(all).Columns(part * x_.cols, width_);
  }
  Matrix GradOutputOf(const HstuLevel& level) const {
    return Live(&level == &levels_.back() ? grad_last_ : (&level + 1)->own.grad_input);
  }
  float Scale() const { return std::sqrt(static_cast<float>(width_)); }
  ActivationRule Silu() const { return {.width = width_, .kind = Nonlinearity::kSilu}; }

  HstuRows Rows() const {
    return {.offsets = sequence_.batch().offsets,
            .histories = sequence_.histories(),
            .candidates_each = candidates_ ? sequence_.samples_each() : 0,
            .last_position = static_cast<int32_t>(position_count_ - 1),
            .places = candidates_ ? places_ : sequence_.places()};
  }
  ActivationRule Dropout(uint64_t name_hash) const {
    return WithDropout({.width = width_, .token_places = Rows().places}, settings_.dropout,
                       *dropout_, {&name_hash, 1});
  }
  AttentionInputs Attention(const HstuLevel& level) const {
    return {.queries = Part(level.own.activated, kQueries),
            .keys = Part(level.own.activated, kKeys),
            .values = Part(level.own.activated, kValues),
            .heads = static_cast<int>(settings_.heads),
            .scale = 1 / static_cast<float>(settings_.max_length),
            .sequences = sequence_.histories(),
            .offsets = candidates_ ? offsets_ : sequence_.batch().offsets};
  }
  HstuGate Gate(const HstuLevel& level) const {
    return {.u = Part(level.own.activated, kGates),
            .attended = level.own.attended,
            .dropout = Dropout(level.name_hash),
            .norms = level.own.attended_norms,
            .gated = level.own.gated};
  }

  HstuLayers settings_;
  const DenseParameters* parameters_;
  const DropoutSource* dropout_;
  LayerInput input_;
  Activation output_;
  Sequence& sequence_;
  int width_;
  int64_t position_count_;
  uint64_t name_hash_ = 0;
  DenseParameters::Id positions_ = 0;
  std::vector<HstuLevel> levels_;
  Matrix x_;
  Matrix scratch_;
  Matrix grad_last_;      // The gradient of the last layer's output.
  Matrix position_sums_;  // Without rows if one strip is enough.

  // With candidates, the rows are not those of the sequence.
  std::optional<LayerInput> candidates_;
  int64_t* places_ = nullptr;
  int32_t* offsets_ = nullptr;
  int32_t* candidate_counts_ = nullptr;
};

}  // namespace

absl::StatusOr<NodeShape> HstuLayers::Shape(const std::string& name, Widths inputs) const {
  const int64_t width = inputs[0];
  const bool ranks = inputs.size() > 1;
  if (inputs.size() > 2) return BadInput(kName, " takes a sequence and at most one candidate");
  if (ranks && inputs[1] != width) {
    return BadInput(kName, " needs a candidate as wide as a token, but the candidate is ",
                    inputs[1], " wide and a token ", width);
  }
  if (layers < 1 || layers > kMaxLayers) return BadInput(kName, " cannot have ", layers, " layers");
  if (width > kMaxLayerWidth) return BadInput("a layer cannot be ", width, " wide");
  if (heads < 1 || width % heads != 0) {
    return BadInput(heads, " heads do not divide the tokens' width of ", width);
  }
  if (max_length < 1 || max_length > kMaxSequenceLength) {
    return BadInput("max_length cannot be ", max_length);
  }
  SHOAL_RETURN_IF_ERROR(Activate{.dropout = dropout}.Shape(name, inputs).status());
  NodeShape shape = {.width = width,
                     .other_flops = layers * 2 * max_length * width,
                     .positions = max_length + (ranks ? 1 : 0),
                     .pools = ranks};
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const char* product : kProducts) {
      shape.products.push_back({Cat(name, ".", layer, ".", product), width, width});
    }
  }
  return shape;
}

std::unique_ptr<Layer> HstuLayers::NewLayer(const LayerCall& call) const {
  return std::make_unique<HstuStack>(*this, call);
}

// The candidates are rows behind all the tokens.
std::string HstuLayers::ToOnnx(const OnnxCall& call) const {
  using Value = OnnxGraph::Value;
  OnnxGraph& g = call.graph;
  const int64_t width = call.input_widths[0];
  const bool ranks = call.inputs.size() > 1;
  const OnnxBags& bags = *call.tokens;
  Value x = call.inputs[0];
  Value samples = bags.samples;
  Value positions = PositionsIn(g, bags);
  if (ranks) {
    const auto append = [&](Value& rows, const Value& more) {
      rows = g.Op("Concat", {rows, more}, {{"axis", 0}});
    };
    append(x, call.inputs[1]);
    append(samples, RowNumbers(g, bags.lengths));
    append(positions, bags.lengths);
  }
  const OnnxCausalAttention attention(g, bags.lengths, samples, positions, width, heads);
  const Value learned = g.Op("Min", {positions, g.Int(ranks ? max_length : max_length - 1)});
  x = g.Op("Add", {g.Op("Mul", {x, g.Float(std::sqrt(static_cast<float>(width)))}),
                   g.Op("Gather", {call.weight(PositionVectors(call.name)), learned})});
  for (auto first = call.products.begin(); first != call.products.end(); first += kHstuParts + 1) {
    const Value normed = NormalizeRows(g, x, PlainNorm::kEpsilon);
    Value parts[kHstuParts];
    for (int i = 0; i < kHstuParts; ++i) parts[i] = SiluOf(g, call.linear(normed, first[i]));
    const Value attended = attention.Apply(parts[kQueries], parts[kKeys], parts[kValues],
                                           1 / static_cast<float>(max_length));
    const Value gated =
        g.Op("Mul", {parts[kGates], NormalizeRows(g, attended, PlainNorm::kEpsilon)});
    x = g.Op("Add", {x, call.linear(gated, first[kHstuParts])});
  }
  if (!ranks) return x;
  return g.Op("Slice", {x, g.Op("Shape", {bags.samples}), g.Op("Shape", {samples}), g.Ints({0})});
}

}  // namespace shoal
