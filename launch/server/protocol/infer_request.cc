#include "launch/server/protocol/infer_request.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "io/characters.h"
#include "launch/server/protocol/input_tensors.h"

namespace shoal {
namespace {

constexpr size_t kMostIdBytes = 1024;

// Takes both gzip and zlib's own format, which HTTP calls deflate.
absl::StatusOr<std::string> UnpackBody(std::string_view packed, int64_t most_bytes) {
  constexpr int kEitherHeader = 32;
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())),
                     .avail_in = static_cast<uInt>(packed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) {
    return absl::ResourceExhaustedError("no memory is left to unpack the body");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);
  std::string body;
  std::array<char, 1 << 15> piece;
  int result = Z_OK;
  while (result == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    result = inflate(&stream, Z_NO_FLUSH);
    if (std::cmp_greater(stream.total_out, most_bytes)) {
      return absl::OutOfRangeError(
          Cat("the body unpacks to more than the limit of ", most_bytes, " bytes"));
    }
    body.append(piece.data(), piece.size() - stream.avail_out);
  }
  if (result == Z_STREAM_END && stream.avail_in == 0) return body;
  return BadInput("the body is not packed as Content-Encoding says, or is damaged");
}

absl::StatusOr<bool> ReadFlag(const nlohmann::json& owner, const char* name, bool otherwise) {
  const nlohmann::json* flag = FindParameter(owner, name);
  if (flag == nullptr) return otherwise;
  if (flag->is_boolean()) return flag->get<bool>();
  return BadInput("the parameter ", name, " must be true or false");
}

absl::StatusOr<AnswerForm> ReadAnswerForm(const nlohmann::json& request) {
  AnswerForm form;
  if (const nlohmann::json* id = FindMember(request, "id")) {
    if (!id->is_string() || id->get_ref<const std::string&>().size() > kMostIdBytes) {
      return BadInput("`id` must be a text of at most ", kMostIdBytes, " bytes");
    }
    form.id = id->get<std::string>();
  }
  SHOAL_ASSIGN_OR_RETURN(form.binary, ReadFlag(request, "binary_data_output", false));
  const nlohmann::json* outputs = FindMember(request, "outputs");
  if (outputs == nullptr) return form;
  if (!outputs->is_array()) return BadInput("`outputs` must be a list");
  for (const nlohmann::json& output : *outputs) {
    const nlohmann::json* name = FindMember(output, "name");
    if (name == nullptr || !name->is_string()) return BadInput("each output needs a `name`");
    for (const char* extension : {"classification", "shared_memory_region"}) {
      if (FindParameter(output, extension) == nullptr) continue;
      return BadInput("the server does not have the extension for the parameter ", extension);
    }
    SHOAL_ASSIGN_OR_RETURN(const bool binary, ReadFlag(output, "binary_data", form.binary));
    form.outputs.push_back({name->get<std::string>(), binary});
  }
  return form;
}

}  // namespace

absl::StatusOr<InferRequest> ParseInferRequest(const InferMessage& message,
                                               const InferLimits& limits) {
  std::string_view body = message.body;
  std::string unpacked;
  const std::string encoding = absl::AsciiStrToLower(ToAbsl(message.content_encoding));
  if (encoding == "gzip" || encoding == "deflate") {
    SHOAL_ASSIGN_OR_RETURN(unpacked, UnpackBody(body, limits.body_bytes));
    body = unpacked;
  } else if (!encoding.empty() && encoding != "identity") {
    return absl::UnimplementedError(
        Cat("Content-Encoding is ", Excerpt(encoding), "; use gzip, deflate or none"));
  }
  size_t json_bytes = body.size();
  if (!message.json_length.empty() &&
      (!absl::SimpleAtoi(ToAbsl(message.json_length), &json_bytes) || json_bytes > body.size())) {
    return BadInput(kJsonLengthHeader, " is ", Excerpt(message.json_length), ", but the body has ",
                    body.size(), " bytes");
  }
  SHOAL_ASSIGN_OR_RETURN(InputTensors tensors, ReadInputTensors(body.substr(0, json_bytes),
                                                                body.substr(json_bytes), limits));
  SHOAL_ASSIGN_OR_RETURN(AnswerForm form, ReadAnswerForm(tensors.outline));
  return InferRequest{std::move(tensors.inputs), std::move(form)};
}

}  // namespace shoal
