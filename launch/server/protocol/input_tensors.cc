#include "launch/server/protocol/input_tensors.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "io/characters.h"
#include "io/formats/limits.h"
#include "kernels/runtime/units.h"
#include "launch/server/protocol/tensor_values.h"

namespace shoal {
namespace {

// What an input says of itself, and what a first pass over the JSON found in its `data`.
struct InputHead {
  int64_t count() const { return rows * width; }

  const TensorType* type = nullptr;
  int64_t rows = 1;
  int64_t width = 1;
  std::optional<std::string_view> binary;
  int64_t json_values = 0;
  int64_t json_rows = 0;  // The inner lists that the second pass has seen.
  bool has_null = false;
};

absl::Status BlameColumn(const absl::Status& status, const std::string& name) {
  return status.ok() ? status : WithContext(status, Cat("column ", Excerpt(name)));
}

absl::Status ReadShape(const nlohmann::json* shape, const InferLimits& limits, InputHead& head) {
  if (shape == nullptr || !shape->is_array() || shape->size() > 2 ||
      !std::all_of(shape->begin(), shape->end(),
                   [](const nlohmann::json& size) { return size.is_number_unsigned(); })) {
    return BadInput("`shape` must be [N], [1] for a value that all candidates share, ",
                    "or [N, K] or [1, K] for lists of K");
  }
  const uint64_t rows = shape->empty() ? 1 : shape->front().get<uint64_t>();
  const uint64_t width = shape->size() < 2 ? 1 : shape->back().get<uint64_t>();
  if (std::cmp_greater(rows, limits.candidates)) {
    return absl::OutOfRangeError(
        Cat("the shape has ", rows, " candidates, and the limit is ", limits.candidates));
  }
  if (width > kMaxBagLength) return absl::OutOfRangeError(BagTooLong().message());
  head.rows = static_cast<int64_t>(rows);
  head.width = static_cast<int64_t>(width);
  return absl::OkStatus();
}

// Takes the input's bytes, if it has any, from the start of `binary`.
absl::Status ReadInputHead(const nlohmann::json& input, const InferLimits& limits,
                           std::string_view& binary, InputHead& head) {
  const nlohmann::json* type = FindMember(input, "datatype");
  if (type == nullptr || !type->is_string()) return BadInput("it needs a `datatype`");
  SHOAL_ASSIGN_OR_RETURN(head.type, FindTensorType(type->get_ref<const std::string&>()));
  SHOAL_RETURN_IF_ERROR(ReadShape(FindMember(input, "shape"), limits, head));

  const nlohmann::json* data = FindMember(input, "data");
  const nlohmann::json* size = FindParameter(input, "binary_data_size");
  if (size == nullptr ? data == nullptr || !data->is_array() : head.json_values > 0) {
    return BadInput("it needs either a list in `data` or the parameter binary_data_size");
  }
  if (size == nullptr) {
    if (head.json_values == head.count()) return absl::OkStatus();
    return BadInput("the shape has ", Counted(head.count(), "value"), ", but `data` has ",
                    head.json_values);
  }
  if (!size->is_number_unsigned() || size->get<uint64_t>() > binary.size()) {
    return BadInput("binary_data_size must be a number of bytes, and the body has only ",
                    binary.size(), " more");
  }
  head.binary = binary.substr(0, size->get<uint64_t>());
  binary.remove_prefix(head.binary->size());
  return absl::OkStatus();
}

absl::Status CountCandidates(const std::vector<InputHead>& heads, ColumnRequest& request) {
  const auto first = std::ranges::find_if(heads, [](const auto& head) { return head.rows != 1; });
  request.candidates = first == heads.end() ? 1 : first->rows;
  for (size_t i = 0; i < heads.size(); ++i) {
    if (heads[i].rows == 1 || heads[i].rows == request.candidates) continue;
    return BadInput("column ", Excerpt(request.names[i]), " has ", heads[i].rows,
                    " candidates, but column ", Excerpt(request.names[first - heads.begin()]),
                    " has ", request.candidates,
                    "; a value that all share has the shape [1], and such a list [1, K]");
  }
  return absl::OkStatus();
}

// A value takes 12 bytes in memory, though one in the body may take only 1.
absl::Status CheckValueCount(const std::vector<InputHead>& heads, const InferLimits& limits) {
  const int64_t most = std::max<int64_t>(limits.body_bytes / 4, kMaxBagLength);
  int64_t values = 0;
  for (const InputHead& head : heads) {
    if ((values += head.count()) <= most) continue;
    return absl::OutOfRangeError(Cat("the inputs have more than the limit of ", most, " values"));
  }
  return absl::OkStatus();
}

absl::Status TakeDataEvent(const DataEvent& event, InputHead& head, TypedValues& values) {
  const auto taken = static_cast<int64_t>(values.size());
  if (std::holds_alternative<RowEnd>(event)) {
    if (head.binary || taken == ++head.json_rows * head.width) return absl::OkStatus();
    return BadInput("each inner list of `data` must have ", Counted(head.width, "value"),
                    ", as the shape says; pad shorter ones with null");
  }
  const absl::Status status = AppendJsonValue(*head.type, event, values);
  if (status.ok() || head.rows == 1) return status;
  return WithContext(status, Cat("candidate ", taken / head.width));
}

}  // namespace

absl::StatusOr<InputTensors> ReadInputTensors(std::string_view json, std::string_view binary,
                                              const InferLimits& limits) {
  // `data` may come before the shape and the type, so a first pass only counts its values.
  std::vector<InputHead> heads;
  const auto count = [&](size_t input, const DataEvent& event) {
    if (input >= heads.size()) heads.resize(input + 1);
    heads[input].json_values += std::holds_alternative<RowEnd>(event) ? 0 : 1;
    heads[input].has_null |= std::holds_alternative<std::nullptr_t>(event);
    return absl::OkStatus();
  };
  InputTensors tensors;
  SHOAL_ASSIGN_OR_RETURN(tensors.outline, ReadJsonOutline(json, count));
  const nlohmann::json* inputs = FindMember(tensors.outline, "inputs");
  if (inputs == nullptr || !inputs->is_array() || inputs->empty()) {
    return BadInput("the request must be a JSON object with a list of `inputs`");
  }
  ColumnRequest& request = tensors.inputs;
  heads.resize(inputs->size());
  for (size_t i = 0; i < heads.size(); ++i) {
    const nlohmann::json* name = FindMember((*inputs)[i], "name");
    if (name == nullptr || !name->is_string()) return BadInput("input ", i, " needs a `name`");
    request.names.push_back(name->get<std::string>());
    SHOAL_RETURN_IF_ERROR(
        BlameColumn(ReadInputHead((*inputs)[i], limits, binary, heads[i]), request.names[i]));
  }
  if (!binary.empty()) {
    return BadInput("the body has ", Counted(std::ssize(binary), "byte"),
                    " that no input's binary_data_size covers");
  }
  SHOAL_RETURN_IF_ERROR(CountCandidates(heads, request));
  SHOAL_RETURN_IF_ERROR(CheckValueCount(heads, limits));

  request.columns.resize(heads.size());
  for (size_t i = 0; i < heads.size(); ++i) {
    const InputHead& head = heads[i];
    TypedColumn& column = request.columns[i];
    const ValueKind kind = head.type->kind;
    column.values.kind = head.has_null && !IsReal(kind) ? ValueKind::kText : kind;
    if (head.binary) {
      SHOAL_RETURN_IF_ERROR(
          BlameColumn(ReadBinaryValues(*head.type, *head.binary, head.count(), column.values),
                      request.names[i]));
    }
    column.is_list = head.width != 1;
    // Any number of empty lists take no room in the body, so they become one that is shared.
    column.counts.assign(head.width == 0 ? 1 : head.rows, static_cast<int32_t>(head.width));
  }
  if (std::ranges::any_of(heads, [](const InputHead& head) { return head.json_values > 0; })) {
    const auto take = [&](size_t input, const DataEvent& event) {
      return BlameColumn(TakeDataEvent(event, heads[input], request.columns[input].values),
                         request.names[input]);
    };
    SHOAL_RETURN_IF_ERROR(ReadJsonOutline(json, take).status());
  }
  return tensors;
}

}  // namespace shoal
