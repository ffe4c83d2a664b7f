// How a config spells each choice, for both reading and writing.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/config.h"
#include "io/yaml/value.h"

namespace shoal {

template <typename T>
struct Choice {
  std::string_view name;
  T value;
};

inline constexpr Choice<DeviceChoice> kDeviceNames[] = {
    {"auto", DeviceChoice::kAuto}, {"cpu", DeviceChoice::kCpu}, {"cuda", DeviceChoice::kCuda}};
inline constexpr Choice<DataFormat> kFormatNames[] = {{"auto", DataFormat::kAuto},
                                                      {"csv", DataFormat::kCsv},
                                                      {"criteo", DataFormat::kCriteo},
                                                      {"jsonl", DataFormat::kJsonl},
                                                      {"parquet", DataFormat::kParquet},
                                                      {"orc", DataFormat::kOrc},
                                                      {"arrow", DataFormat::kArrow},
                                                      {"torchrec_npy", DataFormat::kTorchrecNpy},
                                                      {"hugectr_raw", DataFormat::kHugectrRaw},
                                                      {"shoal", DataFormat::kShoal},
                                                      {"synthetic", DataFormat::kSynthetic}};
inline constexpr Choice<NumericTransform> kTransformNames[] = {
    {"signed_log1p", NumericTransform::kSignedLog1p},
    {"none", NumericTransform::kNone},
    {"log_plus_3", NumericTransform::kLogPlus3},
    {"log_clamped", NumericTransform::kLogClamped}};
inline constexpr Choice<bool> kIntegerNumericsNames[] = {{"float32", false}, {"int32", true}};
inline constexpr Choice<bool> kQuoteNames[] = {{"\"", true}, {"none", false}};
inline constexpr Choice<bool> kEscapeNames[] = {{"none", false}, {"\\", true}};
inline constexpr Choice<bool> kSkipBadRowsNames[] = {{"error", false}, {"skip", true}};
inline constexpr Choice<IdDistribution> kDistributionNames[] = {
    {"zipf", IdDistribution::kZipf}, {"uniform", IdDistribution::kUniform}};
inline constexpr Choice<IdMapping> kMappingNames[] = {{"hash", IdMapping::kHash},
                                                      {"index", IdMapping::kIndex},
                                                      {"modulo", IdMapping::kModulo},
                                                      {"key", IdMapping::kKey}};
inline constexpr Choice<Pooling> kPoolingNames[] = {
    {"sum", Pooling::kSum}, {"mean", Pooling::kMean}, {"none", Pooling::kNone}};
inline constexpr Choice<Interaction> kInteractionNames[] = {
    {"dot", Interaction::kDot}, {"cross", Interaction::kCross}, {"concat", Interaction::kConcat}};
inline constexpr Choice<BlockOp> kBlockOpNames[] = {{"mlp", BlockOp::kMlp},
                                                    {"linear", BlockOp::kLinear},
                                                    {"concat", BlockOp::kConcat},
                                                    {"add", BlockOp::kAdd},
                                                    {"multiply", BlockOp::kMultiply},
                                                    {"dot", BlockOp::kDot},
                                                    {"fm", BlockOp::kFm},
                                                    {"layer_norm", BlockOp::kLayerNorm},
                                                    {"dropout", BlockOp::kDropout},
                                                    {"cross", BlockOp::kCross},
                                                    {"experts", BlockOp::kExperts},
                                                    {"target_attention", BlockOp::kTargetAttention},
                                                    {"hstu", BlockOp::kHstu},
                                                    {"last", BlockOp::kLast}};
inline constexpr Choice<bool> kNormNames[] = {{"none", false}, {"layer", true}};
inline constexpr Choice<LossKind> kLossNames[] = {{"binary", LossKind::kBinary},
                                                  {"squared", LossKind::kSquared},
                                                  {"huber", LossKind::kHuber},
                                                  {"retrieval", LossKind::kRetrieval},
                                                  {"next_item", LossKind::kNextItem}};
inline constexpr Choice<Precision> kPrecisionNames[] = {{"auto", Precision::kAuto},
                                                        {"fp32", Precision::kFp32},
                                                        {"bf16", Precision::kBf16},
                                                        {"fp8", Precision::kFp8},
                                                        {"int4", Precision::kInt4}};

inline constexpr Choice<int> kInt4GroupNames[] = {{"128", 128}, {"64", 64}, {"32", 32}};

inline constexpr Choice<DType> kStorageNames[] = {
    {"fp32", DType::kFp32}, {"fp16", DType::kFp16}, {"bf16", DType::kBf16}, {"int8", DType::kInt8}};
inline constexpr Choice<std::optional<DType>> kWireNames[] = {
    {"auto", std::nullopt}, {"fp32", DType::kFp32}, {"bf16", DType::kBf16}, {"fp16", DType::kFp16}};
inline constexpr Choice<ShardingPin> kShardingNames[] = {
    {"auto", std::nullopt},        {"table", Sharding::kTable},
    {"row", Sharding::kRow},       {"node_row", Sharding::kNodeRow},
    {"column", Sharding::kColumn}, {"replicated", Sharding::kReplicated}};
inline constexpr Choice<Placement> kPlacementNames[] = {{"auto", Placement::kAuto},
                                                        {"device", Placement::kDevice},
                                                        {"managed", Placement::kManaged},
                                                        {"host", Placement::kHost},
                                                        {"cached", Placement::kCached}};
inline constexpr Choice<WeightDecayMode> kDecayModeNames[] = {
    {"l2", WeightDecayMode::kL2}, {"decoupled", WeightDecayMode::kDecoupled}};

template <typename T, size_t N>
T ReadChoice(const YamlValue& value, const Choice<T> (&choices)[N]) {
  std::vector<std::string> names;
  for (const Choice<T>& choice : choices) names.emplace_back(choice.name);
  return choices[value.OneOf(names)].value;
}

template <typename T, size_t N>
std::string_view NameOf(std::type_identity_t<T> value, const Choice<T> (&choices)[N]) {
  const auto* found = std::ranges::find(choices, value, &Choice<T>::value);
  SHOAL_CHECK(found != std::end(choices));
  return found->name;
}

// A config asks for kIsMissing by another key.
inline std::string_view NameOfTransform(NumericTransform transform) {
  return transform == NumericTransform::kIsMissing ? "is_missing"
                                                   : NameOf(transform, kTransformNames);
}

}  // namespace shoal
