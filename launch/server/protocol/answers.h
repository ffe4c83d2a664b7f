// What the server says in the Open Inference Protocol.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/http/http_server.h"
#include "launch/server/protocol/infer_request.h"

namespace shoal {

// What clients learn of the model that is served.
struct ModelCard {
  std::string name;
  std::string version;   // The name of the export's folder.
  std::string checksum;  // The manifest's checksum, which tells exports of one name apart.
  std::vector<std::string> tasks;
};

// Gives each status code its HTTP status.
HttpAnswer ErrorAnswer(const absl::Status& status);

HttpAnswer ServerMetadata();
HttpAnswer ModelMetadata(const ModelCard& model, const DataSpec& spec);

// Fails unless each output is a task, and is asked for once.
absl::Status CheckOutputs(const ModelCard& model, const AnswerForm& form);
// `predictions` is [candidate][task], and `form` has passed CheckOutputs.
HttpAnswer InferAnswer(const ModelCard& model, const AnswerForm& form,
                       std::span<const double> predictions);

}  // namespace shoal
