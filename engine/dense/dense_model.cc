#include "engine/dense/dense_model.h"

#include <algorithm>
#include <utility>

#include "engine/config/numeric_inputs.h"
#include "engine/dense/numeric_rules.h"

namespace shoal {
namespace {

// More buckets start their sums sooner, but each costs a collective's latency and a smaller group.
constexpr int64_t kMostBuckets = 4;
constexpr int64_t kLeastBucketValues = 1 << 18;

std::vector<Gemm> WeightGradientsOf(std::span<const std::unique_ptr<Layer>> layers) {
  std::vector<Gemm> gemms;
  for (const auto& layer : layers) layer->ListWeightGradients(gemms);
  return gemms;
}

// Moves the longest sums among the products that are in FP8, or among those that are not, into a
// group. It stays empty unless it is faster than they are apart.
std::vector<Gemm> TakeGroup(const LayerQueue& queue, bool fp8, std::vector<Gemm>& top,
                            std::vector<Gemm>& bottom) {
  const auto depth_of = [&](const Gemm& gemm) {
    return gemm.fp8.has_value() == fp8 ? gemm.CheckedDepth() : 0;
  };
  int64_t depth = 1;
  for (const auto* from : {&top, &bottom}) {
    for (const Gemm& gemm : *from) depth = std::max(depth, depth_of(gemm));
  }
  const auto joins = [&](const Gemm& gemm) { return depth_of(gemm) == depth; };
  std::vector<Gemm> group;
  for (const auto* from : {&top, &bottom}) {
    for (const Gemm& gemm : *from) {
      for (int i = 0; joins(gemm) && i < gemm.parts.count; ++i) group.push_back(gemm.Part(i));
    }
  }
  if (!queue.Suits(GemmGroup{group})) return {};
  for (auto* from : {&top, &bottom}) std::erase_if(*from, joins);
  return group;
}

// Sorts the spans, and joins those that touch.
std::vector<std::span<float>> Joined(std::vector<std::span<float>> spans) {
  std::ranges::sort(spans, {}, &std::span<float>::data);
  std::vector<std::span<float>> joined;
  for (const std::span<float> span : spans) {
    if (!joined.empty() && joined.back().data() + joined.back().size() == span.data()) {
      joined.back() = {joined.back().data(), joined.back().size() + span.size()};
    } else {
      joined.push_back(span);
    }
  }
  return joined;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DenseModel>> DenseModel::Create(Device& device, Stream& stream,
                                                               const Config& config, DType type,
                                                               int64_t samples) {
  if (config.model.precision == Precision::kFp8 && device.kind() == DeviceKind::kCuda) {
    int capability = 0;
    stream.Launch(ReadComputeCapability{&capability});
    SHOAL_RETURN_IF_ERROR(CheckGpuHasFp8(device.description(), capability));
  }
  std::unique_ptr<DenseModel> model(new DenseModel(device, config, type, samples));
  if (!model->arena_.status().ok()) {
    return BadInput("the dense layers do not fit: ", model->arena_.status().message(),
                    "; lower train.batch, the layers' widths or a sequence's max_length");
  }
  model->parameters_.Initialize(stream, config.seed);
  SHOAL_RETURN_IF_ERROR(model->UploadNumericRules(stream, config.data));
  return model;
}

// Waits for the stream.
absl::Status DenseModel::UploadNumericRules(Stream& stream, const DataConfig& data) {
  const std::vector<NumericRule> rules = NumericRules(data);
  if (!rules.empty()) stream.Copy(numeric_rules_, rules.data(), numeric_rule_count_);
  return stream.Synchronize();
}

DenseModel::DenseModel(Device& device, const Config& config, DType type, int64_t samples,
                       bool trainable, int64_t most_tokens)
    : arena_(device),
      precision_(config.model.precision != Precision::kAuto ? config.model.precision
                 : type == DType::kBf16                     ? Precision::kBf16
                                                            : Precision::kFp32),
      parameters_(
          type,
          precision_ == Precision::kInt4 ? std::optional(config.model.int4_group) : std::nullopt,
          trainable ? std::optional(config.dense_optimizer) : std::nullopt, config.clip_norm,
          config.train.average) {
  layers_ = LowerGraph(config,
                       {arena_, parameters_, type, samples,
                        precision_ == Precision::kFp8 ? &fp8_ : nullptr, dropout_},
                       most_tokens);
  parameters_.Allocate(arena_, samples);
  fp8_.Allocate(arena_, parameters_);
  if (EncodesNumeric(config.data)) {
    numeric_rule_count_ = static_cast<int>(EncodedWidth(config.data.spec));
    numeric_rules_ = arena_.New<NumericRule>(numeric_rule_count_);
  }
  if (!trainable || !arena_.status().ok()) return;
  buckets_ = {{0, WeightGradientsOf(layers_.top).size(), Joined(parameters_.GradientSpans())}};
}

void DenseModel::SeedNoise(uint64_t seed, int64_t first_sample) {
  dropout_.seed = seed;
  dropout_.first_sample = first_sample;
  fp8_.SeedNoise(seed, first_sample);
}

absl::Status DenseModel::ShareCandidates(int rank, int ranks) {
  layers_.heads->ShareCandidates(arena_, rank, ranks);
  if (arena_.status().ok()) return absl::OkStatus();
  return BadInput("the candidates of a global batch do not fit: ", arena_.status().message(),
                  "; lower train.batch or their width");
}

// The early bucket ends where a layer does. It leaves some weights to the layers before it, or else
// there would be little for its sum to run beside.
void DenseModel::CutIntoBuckets() {
  const int64_t least = std::max(kLeastBucketValues, parameters_.gradients().cols / kMostBuckets);
  const std::vector<Gemm> products = WeightGradientsOf(layers_.top);
  const auto values = [&](size_t first, size_t end) {
    int64_t sum = 0;
    for (size_t i = first; i < end; ++i) sum += products[i].c.rows * products[i].c.cols;
    return sum;
  };
  std::vector<std::span<float>> rest = parameters_.GradientSpans();
  size_t end = products.size();
  buckets_.clear();
  const auto span_of = [&](size_t product) {
    return std::ranges::find(rest, products[product].c.At<float>(0), &std::span<float>::data);
  };
  const auto spans_from = [&](size_t first) {
    std::vector<std::span<float>> spans;
    for (size_t i = first; i < end; ++i) {
      SHOAL_CHECK(span_of(i) != rest.end());
      spans.push_back(*span_of(i));
    }
    return Joined(std::move(spans));
  };
  const auto cut_at = [&](size_t first) {
    buckets_.push_back({first, end, spans_from(first)});
    while (end > first) rest.erase(span_of(--end));
  };
  for (size_t late = layers_.top.size(); late-- > 0 && !has_early_bucket();) {
    const size_t first = WeightGradientsOf(std::span(layers_.top).first(late)).size();
    if (first == 0 || values(first, end) < least) continue;
    early_layers_ = layers_.top.size() - late;
    cut_at(first);
  }
  for (size_t first = end; first-- > 0;) {
    const bool large = values(first, end) >= least && values(0, first) >= least / 2;
    if (large && spans_from(first).size() == 1) cut_at(first);
  }
  buckets_.push_back({0, end, Joined(std::move(rest))});
}

absl::StatusOr<std::unique_ptr<DenseModel>> DenseModel::CreateFrozen(Device& device, Stream& stream,
                                                                     const Config& config,
                                                                     DType type, int64_t samples,
                                                                     int64_t most_tokens) {
  if (config.model.precision == Precision::kFp8) {
    return BadInput(
        "model.precision is fp8, but an export has no FP8 scales; set it to bf16, or score with "
        "the checkpoint");
  }
  std::unique_ptr<DenseModel> model(
      new DenseModel(device, config, type, samples, /*trainable=*/false, most_tokens));
  if (!model->arena_.status().ok()) {
    return BadInput("the dense layers do not fit with ", samples,
                    " samples at once: ", model->arena_.status().message());
  }
  SHOAL_RETURN_IF_ERROR(model->UploadNumericRules(stream, config.data));
  return model;
}

PassShape DenseModel::SetSequences(std::span<const SequenceBatch> batches, int64_t samples,
                                   bool training) {
  PassShape shape;
  int64_t most_rows = 0;
  for (size_t feature = 0; feature < layers_.sequences.size(); ++feature) {
    Sequence* sequence = layers_.sequences[feature].get();
    if (sequence == nullptr) continue;
    sequence->Set(batches[feature], samples, training);
    shape.insert(shape.end(), {sequence->rows(), sequence->histories(), training ? 1 : 0});
    most_rows = std::max(most_rows, sequence->rows());
  }
  parameters_.SetTokens(most_rows);
  return shape;
}

void DenseModel::ClearSpareTokens(Stream& stream) const {
  for (size_t feature = 0; feature < layers_.sequences.size(); ++feature) {
    const Sequence* sequence = layers_.sequences[feature].get();
    if (sequence == nullptr || sequence->rows() == sequence->batch().tokens) continue;
    const Matrix& all = layers_.tokens[feature].values;
    const int64_t tokens = sequence->batch().tokens;
    const Matrix spare = all.Block(tokens, 0, sequence->rows() - tokens, all.cols);
    stream.ZeroBytes(spare.data, spare.rows * spare.stride * SizeOf(spare.type));
  }
}

void DenseModel::ForwardBottom(Stream& stream, const Matrix& numeric,
                               const int64_t* training_step) const {
  if (dropout_.training_step != nullptr && training_step != nullptr) {
    stream.Copy(dropout_.training_step, training_step, 1);
  }
  fp8_.StartStep(stream, training_step);
  LayerQueue queue(stream);
  if (numeric_rule_count_ > 0) {
    queue.Launch(EncodeNumeric{.from = numeric,
                               .to = FirstRows(layers_.numeric, numeric.rows),
                               .rules = numeric_rules_,
                               .count = numeric_rule_count_});
  } else if (numeric.cols > 0) {
    queue.Launch(Convert{.from = numeric, .to = FirstRows(layers_.numeric, numeric.rows)});
  }
  for (const auto& layer : layers_.bottom) layer->Forward(queue, numeric.rows);
}

void DenseModel::ForwardTop(Stream& stream, const Targets& targets, int64_t samples) const {
  LayerQueue queue(stream);
  for (const auto& sequence : layers_.sequences) {
    if (sequence != nullptr) sequence->Place(queue);
  }
  for (const auto& layer : layers_.top) layer->Forward(queue, samples);
  if (layers_.embedding.cols == 0) layers_.heads->Forward(queue, targets, samples);
}

Matrix DenseModel::outputs() const {
  if (layers_.embedding.cols > 0) return layers_.embedding;
  return FloatMatrix(heads().outputs(), pooled().values.rows, heads().tasks());
}

std::optional<Gemm> DenseModel::BackwardEarly(Stream& stream) const {
  if (!has_early_bucket()) return std::nullopt;
  const auto early = std::span(layers_.top).last(early_layers_);
  LayerQueue queue(stream);
  layers_.heads->BackwardData(queue);
  for (size_t i = early.size(); i-- > 0;) early[i]->BackwardData(queue);
  const std::optional<Gemm> held = queue.TakeHeld();
  const auto reads_it = [&](const Gemm& product) {
    return product.a.data == held->c.data || product.b.data == held->c.data;
  };
  if (!held || std::ranges::none_of(WeightGradientsOf(early), reads_it)) return held;
  queue.Launch(*held);
  return std::nullopt;
}

void DenseModel::BackwardTop(Stream& stream, const std::optional<Gemm>& left) const {
  LayerQueue queue(stream);
  if (!has_early_bucket()) layers_.heads->BackwardData(queue);
  if (left) queue.Launch(*left);
  for (size_t i = layers_.top.size() - early_layers_; i-- > 0;) layers_.top[i]->BackwardData(queue);
}

void DenseModel::BackwardBottom(Stream& stream) const {
  LayerQueue queue(stream);
  for (size_t i = layers_.bottom.size(); i-- > 0;) layers_.bottom[i]->BackwardData(queue);
}

void DenseModel::BackwardWeights(Stream& main, Stream& side, size_t bucket,
                                 absl::FunctionRef<void()> before_products) const {
  const bool last = bucket + 1 == buckets_.size();
  const std::vector<Gemm> products = WeightGradientsOf(layers_.top);
  const auto own = std::span(products).first(buckets_[bucket].end_product);
  std::vector<Gemm> top(own.data() + buckets_[bucket].first_product, own.data() + own.size());
  std::vector<Gemm> bottom = last ? WeightGradientsOf(layers_.bottom) : std::vector<Gemm>();
  LayerQueue on_main(main);
  const std::vector<Gemm> group = TakeGroup(on_main, !fp8_.empty(), top, bottom);
  if (last && !group.empty()) BackwardBottom(main);  // The group has the bottom's products too.

  before_products();
  if (last) side.WaitFor(main);
  if (!group.empty()) on_main.Launch(GemmGroup{group});
  for (const Gemm& gemm : top) on_main.Launch(gemm);
  on_main.Flush();
  if (!last) return;

  if (group.empty()) BackwardBottom(side);
  LayerQueue on_side(side);
  for (const Gemm& gemm : bottom) on_side.Launch(gemm);
  layers_.heads->BackwardWeights(on_side);
  parameters_.FinishStripSums(side);
  main.WaitFor(side);
}

void DenseModel::MeasureFp8(Stream& stream, const Matrix& numeric, const Targets& targets,
                            absl::FunctionRef<void()> between) {
  fp8_.set_in_bf16(true);
  ForwardBottom(stream, numeric);
  ForwardTop(stream, targets);
  between();
  BackwardTop(stream, BackwardEarly(stream));
  BackwardBottom(stream);
  fp8_.set_in_bf16(false);
}

}  // namespace shoal
