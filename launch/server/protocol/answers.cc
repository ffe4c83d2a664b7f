#include "launch/server/protocol/answers.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/cluster/build_id.h"
#include "io/characters.h"
#include "io/json.h"

namespace shoal {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kOutOfRange:
      return 413;
    case absl::StatusCode::kUnimplemented:
      return 415;
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kResourceExhausted:
      return 503;
    default:
      return 500;
  }
}

}  // namespace

HttpAnswer ErrorAnswer(const absl::Status& status) {
  return HttpError(HttpStatusOf(status.code()), std::string(status.message()));
}

HttpAnswer ServerMetadata() {
  return {.body = JsonLine({{"name", "shoal"},
                            {"version", ShoalVersion()},
                            {"extensions", Json::array({"binary_tensor_data"})}})};
}

HttpAnswer ModelMetadata(const ModelCard& model, const DataSpec& spec) {
  Json inputs = Json::array();
  std::map<std::string, size_t> places;
  const auto add = [&](const std::string& column, const char* type, int width, bool optional) {
    const auto [entry, is_new] = places.emplace(column, inputs.size());
    if (is_new) {
      inputs.push_back({{"name", column},
                        {"datatype", type},
                        {"shape", width == 0 ? Json::array({-1}) : Json::array({-1, width})},
                        {"optional", true}});
    }
    if (!optional) inputs[entry->second]["optional"] = false;
  };
  for (const IdColumn& feature : spec.features) {
    add(feature.column, "BYTES", 0, feature.optional);
    if (feature.weights_column.empty() || feature.has_inline_weights()) continue;
    add(feature.weights_column, "BYTES", 0, feature.optional);
  }
  for (const NumericColumn& numeric : spec.numeric) {
    add(numeric.column, "FP64", numeric.width, numeric.optional);
  }
  Json outputs = Json::array();
  for (const std::string& task : model.tasks) {
    outputs.push_back({{"name", task}, {"datatype", "FP32"}, {"shape", Json::array({-1})}});
  }
  return {.body = JsonLine({{"name", model.name},
                            {"versions", Json::array({model.version})},
                            {"platform", "shoal"},
                            {"inputs", inputs},
                            {"outputs", outputs}})};
}

absl::Status CheckOutputs(const ModelCard& model, const AnswerForm& form) {
  std::set<std::string_view> seen;
  for (const AnswerForm::Output& output : form.outputs) {
    if (std::ranges::count(model.tasks, output.name) == 0) {
      return BadInput("there is no output ", Excerpt(output.name), "; the model has ",
                      absl::StrJoin(model.tasks, ", "));
    }
    if (!seen.insert(output.name).second) {
      return BadInput("the output '", output.name, "' is asked for twice");
    }
  }
  return absl::OkStatus();
}

HttpAnswer InferAnswer(const ModelCard& model, const AnswerForm& form,
                       std::span<const double> predictions) {
  std::vector<AnswerForm::Output> wanted = form.outputs;
  if (wanted.empty()) {
    for (const std::string& task : model.tasks) wanted.push_back({task, form.binary});
  }
  std::vector<float> values(predictions.size() / model.tasks.size());
  const size_t bytes = values.size() * sizeof(float);
  Json outputs = Json::array();
  std::string binary;
  for (const auto& [name, is_binary] : wanted) {
    const size_t task = std::ranges::find(model.tasks, name) - model.tasks.begin();
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(predictions[i * model.tasks.size() + task]);
    }
    Json& output = outputs.emplace_back(
        Json{{"name", name}, {"datatype", "FP32"}, {"shape", Json::array({values.size()})}});
    if (is_binary) {
      output["parameters"]["binary_data_size"] = bytes;
      binary.append(reinterpret_cast<const char*>(values.data()), bytes);
    } else {
      output["data"] = values;
    }
  }
  Json json = {{"model_name", model.name}, {"model_version", model.version}};
  if (form.id) json["id"] = *form.id;
  json["parameters"]["checksum"] = model.checksum;
  json["outputs"] = std::move(outputs);

  HttpAnswer answer = {.body = JsonLine(json)};
  if (std::ranges::any_of(wanted, &AnswerForm::Output::binary)) {
    answer.content_type = "application/octet-stream";
    answer.headers.emplace_back(kJsonLengthHeader, Cat(answer.body.size()));
    answer.body += binary;
  }
  return answer;
}

}  // namespace shoal
