#include "engine/config/tuning_section.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "engine/config/fields.h"
#include "engine/config/sections.h"
#include "io/yaml/parse.h"

namespace shoal {
namespace {

constexpr std::string_view kVariablePrefix = "SHOAL_TUNING_";
constexpr double kLongestTimingMs = 60'000;
constexpr int64_t kMostTimedIterations = 1'000'000'000;

constexpr Choice<TuningMode> kTuningModeNames[] = {
    {"use", TuningMode::kUse}, {"tune", TuningMode::kTune}, {"off", TuningMode::kOff}};

YamlNode& Entry(YamlNode& map, const std::string& key) {
  YamlNode* found = FindEntry(map, key);
  return found != nullptr ? *found : map.children.emplace_back(YamlNode{.key = key});
}

}  // namespace

schema::Field schema::TuningSection(TuningSettings& tuning) {
  const auto read_buffer = [](const YamlValue& size) {
    return size.Text() == "0" ? 0 : ReadByteSize(size);
  };
  return Section({
      {"mode", OneOf(tuning.mode, kTuningModeNames), "whether the tuning file is read or extended"},
      {"file", Value(tuning.file, ReadPath), "the path of the tuning file"},
      {"warmup_ms", Number(tuning.warmup.ms, {.max = kLongestTimingMs}),
       "the longest warm-up of a candidate"},
      {"warmup_iterations", Count(tuning.warmup.iterations, 0, kMostTimedIterations),
       "the most warm-up runs of a candidate"},
      {"max_ms", Number(tuning.timed.ms, {.max = kLongestTimingMs, .excludes_min = true}),
       "the longest timing of a candidate"},
      {"max_iterations", Count(tuning.timed.iterations, 1, kMostTimedIterations),
       "the most timed runs of a candidate"},
      {"rotating_buffer", OrAuto(Value(tuning.rotating_bytes, read_buffer)),
       "the size of the copies that inputs rotate through"},
      {"flush_icache", Boolean(tuning.flush_icache),
       "whether each timed run starts with a cold instruction cache"},
      {"tolerance", OrAuto(Number(tuning.tolerance, {.max = 1})),
       "how far a candidate's result may be from the default's"},
      {"margin", Number(tuning.margin, {.max = 1}),
       "the share of the default's time that a winner must save"},
  });
}

void ApplyTuningVariables(YamlNode& root) {
  using Kind = YamlNode::Kind;
  if (root.kind != Kind::kMap) return;  // Which is reported when it is read.
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string text = *variable;
    const size_t equals = text.find('=');
    if (!text.starts_with(kVariablePrefix) || equals >= text.size() - 1) continue;
    std::error_code error;
    const auto source = std::make_shared<const YamlSource>(
        YamlSource{.name = text, .folder = std::filesystem::current_path(error)});
    YamlNode& section = Entry(root, "tuning");
    if (section.kind == Kind::kNull) section = {Kind::kMap, "tuning", {}, {}, source};
    if (section.kind != Kind::kMap) return;
    const std::string key =
        absl::AsciiStrToLower(text.substr(kVariablePrefix.size(), equals - kVariablePrefix.size()));
    Entry(section, key) = {Kind::kScalar, key, text.substr(equals + 1), {}, source};
  }
}

absl::StatusOr<TuningSettings> TuningWithoutConfig(const std::vector<std::string>& overrides) {
  YamlNode tree = {.kind = YamlNode::Kind::kMap, .source = std::make_shared<const YamlSource>()};
  ApplyTuningVariables(tree);
  for (const std::string& assignment : overrides) {
    SHOAL_RETURN_IF_ERROR(ApplyYamlOverride(assignment, tree));
  }
  absl::Status status;
  TuningSettings tuning;
  schema::TuningSection(tuning).read(YamlValue(tree, status)["tuning"]);
  SHOAL_RETURN_IF_ERROR(status);
  return tuning;
}

std::string_view NameOf(TuningMode mode) { return NameOf(mode, kTuningModeNames); }

}  // namespace shoal
