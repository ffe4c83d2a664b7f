#include "engine/c_api/requests.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/api/results.h"
#include "engine/c_api/request_keys.h"
#include "engine/export/export.h"
#include "engine/metrics/metric_kinds.h"
#include "io/characters.h"
#include "io/formats/cells/row_syntax.h"

namespace shoal {
namespace {

CallWork InitWork(RequestKeys& keys) {
  InitRequest request;
  DataSpec& spec = request.spec;
  keys.Require("data", request.data);
  keys.Require("label", request.labels);
  keys.Take("eval", request.eval);
  keys.Take("time", request.time);
  keys.Take("group", request.group);
  keys.Take("weight", request.weight);
  keys.Take("ids", request.ids);
  keys.Take("numeric", request.numeric);
  keys.Take("drop", request.drop);
  keys.Take("use", request.use);
  keys.Take("no_attention", request.no_attention);
  keys.Take("columns", spec.columns);
  keys.Take("at_least", request.rule.at_least);
  keys.Take("positive", request.rule.positive);
  keys.Take("encoding", spec.encoding);
  keys.Take("delimiter", spec.delimiter);
  keys.Take("scan_rows", request.scan_rows);
  keys.Take("skip_bad_rows", spec.skip_bad_rows);
  if (request.scan_rows.value_or(1) < 1) keys.Refuse("scan_rows must be at least 1");
  return [request](Engine& engine, ArrowRows&) mutable -> absl::StatusOr<Json> {
    if (std::string& delimiter = request.spec.delimiter; !delimiter.empty()) {
      const absl::StatusOr<std::string> parsed = ParseDelimiter(delimiter);
      SHOAL_RETURN_IF_ERROR(WithContext(parsed.status(), "delimiter"));
      delimiter = *parsed;
    }
    SHOAL_ASSIGN_OR_RETURN(InitResult result, engine.Init(request));
    return std::move(result.json);
  };
}

CallWork TrainWork(RequestKeys& keys) {
  ConfigFile config;
  TrainOptions options;
  keys.Require("config", config.path);
  keys.Take("text", config.text);
  keys.Take("set", config.overrides);
  keys.Take("resume", options.resume);
  keys.Take("accept_changed_data", options.accept_changed_data);
  if (options.accept_changed_data && !options.resume) {
    keys.Refuse("accept_changed_data needs resume");
  }
  return [config, options](Engine& engine, ArrowRows&) -> absl::StatusOr<Json> {
    SHOAL_ASSIGN_OR_RETURN(TrainSummary summary, engine.Train(config, options));
    return std::move(summary.json);
  };
}

ScoreRequest TakeScoreRequest(RequestKeys& keys) {
  ScoreRequest request;
  keys.Require("model", request.model);
  keys.Require("data", request.data);
  keys.Take("set", request.overrides);
  return request;
}

CallWork EvalWork(RequestKeys& keys) {
  const ScoreRequest request = TakeScoreRequest(keys);
  EvalOptions options;
  keys.Take("group_by", options.group_by);
  keys.Take("slice", options.slice);
  return [=](Engine& engine, ArrowRows&) { return engine.Evaluate(request, options); };
}

CallWork PredictWork(RequestKeys& keys) {
  const ScoreRequest request = TakeScoreRequest(keys);
  PredictOptions options;
  keys.Take("keep", options.keep);
  return [=](Engine& engine, ArrowRows& rows) mutable {
    options.rows = &rows;
    return engine.Predict(request, options);
  };
}

CallWork EmbedWork(RequestKeys& keys) {
  const ScoreRequest request = TakeScoreRequest(keys);
  EmbedOptions options;
  keys.Require("block", options.block);
  keys.Take("keep", options.keep);
  return [=](Engine& engine, ArrowRows& rows) mutable {
    options.rows = &rows;
    return engine.Embed(request, options);
  };
}

CallWork RecommendWork(RequestKeys& keys) {
  const ScoreRequest request = TakeScoreRequest(keys);
  RecommendOptions options;
  keys.Require("candidates", options.candidates);
  keys.Take("top", options.top);
  keys.Take("task", options.task);
  keys.Take("keep", options.output.keep);
  return [=](Engine& engine, ArrowRows& rows) mutable {
    options.output.rows = &rows;
    return engine.Recommend(request, options);
  };
}

CallWork ExportWork(RequestKeys& keys) {
  std::string model;
  std::string out;
  ExportOptions options;
  std::optional<int64_t> group;
  keys.Require("model", model);
  keys.Require("out", out);
  options.out = out;
  keys.Take("since", options.since);
  options.tables = RowTypeNamed(keys.Choose("tables", kExportTableTypes));
  options.dense = ExportPrecisionNamed(keys.Choose("dense", kExportDenseTypes));
  options.onnx = keys.Choose("format", kExportFormats) == "onnx";
  keys.Take("int4_group", group);
  if (group && std::ranges::count(kExportInt4Groups, *group) == 0) {
    keys.Refuse("int4_group must be one of ", absl::StrJoin(kExportInt4Groups, ", "));
  }
  options.int4_group = group;
  return [=](Engine& engine, ArrowRows&) { return engine.Export(model, options); };
}

CallWork InspectWork(RequestKeys& keys) {
  std::string model;
  bool verify = false;
  keys.Require("model", model);
  keys.Take("verify", verify);
  return [=](Engine& engine, ArrowRows&) { return engine.Inspect(model, verify); };
}

CallWork MetricsWork(RequestKeys& /*keys*/) {
  return [](Engine&, ArrowRows&) {
    constexpr const char* kBest[] = {"highest", "lowest", "nearest_to_one"};
    Json metrics;
    for (const MetricKind& kind : kMetricKinds) {
      metrics[kind.name] = {{"title", kind.title}, {"best", kBest[static_cast<int>(kind.best)]}};
    }
    return metrics;
  };
}

constexpr std::pair<const char*, CallWork (*)(RequestKeys&)> kCallCommands[] = {
    {"init", InitWork},       {"train", TrainWork},     {"eval", EvalWork},
    {"predict", PredictWork}, {"embed", EmbedWork},     {"recommend", RecommendWork},
    {"export", ExportWork},   {"inspect", InspectWork}, {"metrics", MetricsWork}};

}  // namespace

absl::StatusOr<CallWork> ReadRequest(std::string_view command, std::string_view request) {
  // No argument is deeper than a list, and the library copies and frees a tree by recursion.
  const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 2) throw std::invalid_argument("it is nested too deeply");
    return true;
  };
  Json object;
  try {
    object = Json::parse(request, is_shallow);
  } catch (const std::exception& failure) {
    return BadInput("cannot read the request: ", failure.what());
  }
  if (!object.is_object()) return BadInput("the request is not a JSON object");
  std::vector<std::string> names;
  for (const auto& [name, read] : kCallCommands) {
    names.emplace_back(name);
    if (command != name) continue;
    RequestKeys keys(std::move(object));
    CallWork work = read(keys);
    SHOAL_RETURN_IF_ERROR(WithContext(keys.Finish(), name));
    return work;
  }
  return BadInput("there is no command ", Excerpt(command), "; there are ",
                  absl::StrJoin(names, ", "));
}

}  // namespace shoal
