#include "launch/server/routes.h"

#include <arrow/util/uri.h>

#include <optional>
#include <utility>

#include "absl/strings/str_split.h"
#include "io/characters.h"
#include "io/json.h"

namespace shoal {
namespace {

// /v2/models/NAME[/versions/VERSION][/ACTION]
struct ModelPath {
  std::string name;
  std::string version;
  std::string action;
};

std::optional<ModelPath> ParseModelPath(std::string_view path) {
  constexpr std::string_view kModels = "/v2/models/";
  if (!path.starts_with(kModels)) return std::nullopt;
  const std::vector<std::string> parts = absl::StrSplit(ToAbsl(path.substr(kModels.size())), '/');
  const size_t action = parts.size() >= 3 && parts[1] == "versions" ? 3 : 1;
  if (parts.size() > action + 1) return std::nullopt;
  return ModelPath{.name = arrow::util::UriUnescape(parts[0]),
                   .version = action == 3 ? arrow::util::UriUnescape(parts[2]) : "",
                   .action = action < parts.size() ? parts[action] : ""};
}

HttpAnswer NoSuchPath() {
  return HttpError(404,
                   "there is no such path; the server has /v2, /v2/health/live, /v2/health/ready, "
                   "/v2/models/NAME[/versions/VERSION][/ready or /infer] and /metrics");
}

HttpAnswer OnlyFor(const char* methods) {
  HttpAnswer answer = HttpError(405, Cat("this path takes only ", methods));
  answer.headers.emplace_back("Allow", methods);
  return answer;
}

HttpAnswer AnswerAboutServer(const Routes& server, std::string_view path) {
  if (path == "/v2") return ServerMetadata();
  if (path == "/v2/health/live") return {.body = JsonLine({{"live", true}})};
  if (path == "/v2/health/ready") return {.body = JsonLine({{"ready", true}})};
  return path == "/metrics" ? ServerMetrics(server) : NoSuchPath();
}

HttpAnswer AnswerAboutModel(const LoadedModel& model, const ModelPath& path) {
  if (const absl::Status status = model.CheckVersion(path.version); !status.ok()) {
    return ErrorAnswer(status);
  }
  if (path.action.empty()) return ModelMetadata(model.card, model.version->saved->config.data.spec);
  if (path.action != "ready") return NoSuchPath();
  return {.body = JsonLine({{"name", model.card.name}, {"ready", true}})};
}

}  // namespace

void Routes::operator()(HttpRequest request, HttpServer::Respond respond) const {
  if (request.path.ends_with('/')) request.path.pop_back();
  const std::optional<ModelPath> path = ParseModelPath(request.path);
  const std::shared_ptr<const LoadedModel> model = current.Get();
  if (path && path->name != model->card.name) {
    return respond(HttpError(
        404, Cat("there is no such model; the server has only ", Excerpt(model->card.name))));
  }
  if (path && path->action == "infer") {
    if (request.method != "POST") return respond(OnlyFor("POST"));
    return pool.Submit(std::move(request), path->version, std::move(respond));
  }
  HttpAnswer answer =
      path ? AnswerAboutModel(*model, *path) : AnswerAboutServer(*this, request.path);
  const bool reads = request.method == "GET" || request.method == "HEAD";
  respond(reads || answer.status != 200 ? std::move(answer) : OnlyFor("GET, HEAD"));
}

}  // namespace shoal
