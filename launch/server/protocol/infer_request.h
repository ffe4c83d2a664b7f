// An inference request of the Open Inference Protocol, with its binary extension.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/column_request.h"

namespace shoal {

// The bytes of JSON that start a body with binary tensors, in a request and in an answer.
inline constexpr char kJsonLengthHeader[] = "Inference-Header-Content-Length";

// A header that the request lacks is empty.
struct InferMessage {
  std::string_view body;
  std::string_view json_length;
  std::string_view content_encoding;
};

struct InferLimits {
  int64_t body_bytes = 0;  // Once it is unpacked.
  int64_t candidates = 0;
};

// What a request asks of its answer.
struct AnswerForm {
  struct Output {
    std::string name;
    bool binary = false;
  };

  std::optional<std::string> id;
  std::vector<Output> outputs;  // Empty for all, which are binary if `binary` is.
  bool binary = false;
};

struct InferRequest {
  ColumnRequest inputs;
  AnswerForm form;
};

// Fails with kOutOfRange past a limit, with kUnimplemented for an unknown content encoding, and
// otherwise with kInvalidArgument. It takes memory only for values that the body really has.
absl::StatusOr<InferRequest> ParseInferRequest(const InferMessage& message,
                                               const InferLimits& limits);

}  // namespace shoal
