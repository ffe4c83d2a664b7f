#include "launch/server/protocol/tensor_values.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "io/characters.h"
#include "kernels/runtime/dtype.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little, "as binary tensors are");

template <typename T>
void ReadNumbers(std::string_view bytes, TypedValues& values) {
  const size_t count = bytes.size() / sizeof(T);
  std::is_integral_v<T> ? values.integers.resize(count) : values.reals.resize(count);
  for (size_t i = 0; i < count; ++i) {
    T value;
    std::memcpy(&value, bytes.data() + i * sizeof(T), sizeof(T));
    if constexpr (std::is_integral_v<T>) {
      values.integers[i] = static_cast<int64_t>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      values.reals[i] = value;
    } else {
      values.reals[i] = Load(&value);
    }
  }
}

void ReadBooleans(std::string_view bytes, TypedValues& values) {
  for (const char byte : bytes) values.integers.push_back(byte != 0 ? 1 : 0);
}

template <typename T>
constexpr TensorType NumberType(std::string_view name, ValueKind kind) {
  return {name, kind, sizeof(T), ReadNumbers<T>};
}

constexpr TensorType kTensorTypes[] = {
    {"BYTES", ValueKind::kText, sizeof(uint32_t)},
    {"BOOL", ValueKind::kBoolean, 1, ReadBooleans},
    NumberType<int8_t>("INT8", ValueKind::kSigned),
    NumberType<int16_t>("INT16", ValueKind::kSigned),
    NumberType<int32_t>("INT32", ValueKind::kSigned),
    NumberType<int64_t>("INT64", ValueKind::kSigned),
    NumberType<uint8_t>("UINT8", ValueKind::kUnsigned),
    NumberType<uint16_t>("UINT16", ValueKind::kUnsigned),
    NumberType<uint32_t>("UINT32", ValueKind::kUnsigned),
    NumberType<uint64_t>("UINT64", ValueKind::kUnsigned),
    NumberType<Fp16>("FP16", ValueKind::kFloat32),
    NumberType<Bf16>("BF16", ValueKind::kFloat32),
    NumberType<float>("FP32", ValueKind::kFloat32),
    NumberType<double>("FP64", ValueKind::kFloat64),
};

absl::Status ReadBinaryTexts(std::string_view bytes, int64_t count, TypedValues& values) {
  values.ends.resize(count);
  values.bytes.resize(bytes.size() - count * sizeof(uint32_t));
  size_t end = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof(length));
    if (length > values.bytes.size() - end) {
      return BadInput("value ", i, " has a length of ", length, ", which binary_data_size lacks");
    }
    std::memcpy(values.bytes.data() + end, bytes.data() + sizeof(length), length);
    values.ends[i] = end += length;
    bytes.remove_prefix(sizeof(length) + length);
  }
  if (bytes.empty()) return absl::OkStatus();
  return BadInput("binary_data_size has ", Counted(std::ssize(bytes), "byte"),
                  " after the values of its shape");
}

// Writers that have one type of number write 3 as 3.0.
DataEvent AsIntegerIfExact(const DataEvent& value) {
  const double* real = std::get_if<double>(&value);
  if (real == nullptr || *real != std::trunc(*real) ||
      std::abs(*real) >= LargestExactId(ValueKind::kFloat64)) {
    return value;
  }
  if (*real < 0) return static_cast<int64_t>(*real);
  return static_cast<uint64_t>(*real);
}

absl::Status DoesNotFit(const TensorType& type, const DataEvent& value) {
  const auto spell = [](const auto& each) -> std::string {
    using Type = std::decay_t<decltype(each)>;
    if constexpr (std::is_same_v<Type, std::string_view>) {
      return Cat("the text ", Excerpt(each));
    } else if constexpr (std::is_arithmetic_v<Type>) {
      return nlohmann::json(each).dump();
    } else {
      return "null";
    }
  };
  return BadInput(std::visit(spell, value), " is not a value of ", type.name);
}

absl::Status AppendJsonReal(const TensorType& type, const DataEvent& value, TypedValues& values) {
  double real = std::numeric_limits<double>::quiet_NaN();
  if (std::holds_alternative<double>(value)) {
    real = std::get<double>(value);
  } else if (std::holds_alternative<int64_t>(value)) {
    real = static_cast<double>(std::get<int64_t>(value));
  } else if (std::holds_alternative<uint64_t>(value)) {
    real = static_cast<double>(std::get<uint64_t>(value));
  } else if (!std::holds_alternative<std::nullptr_t>(value)) {
    return DoesNotFit(type, value);
  }
  if (type.kind == ValueKind::kFloat32 && std::abs(real) > std::numeric_limits<float>::max()) {
    return DoesNotFit(type, value);
  }
  values.reals.push_back(real);
  return absl::OkStatus();
}

// BYTES takes any integer too, as its digits.
absl::Status AppendJsonInteger(const TensorType& type, const DataEvent& value,
                               TypedValues& values) {
  const bool is_text = type.kind == ValueKind::kText;
  const bool is_signed = type.kind == ValueKind::kSigned;
  const bool is_boolean = type.kind == ValueKind::kBoolean;
  const int bits = is_text ? 64 : is_boolean ? 1 : 8 * type.bytes - (is_signed ? 1 : 0);
  const uint64_t most = ~uint64_t{0} >> (64 - bits);
  const auto append = [&](auto integer) {
    if (values.kind != ValueKind::kText) {
      values.integers.push_back(static_cast<int64_t>(integer));
    } else {
      values.AddText(!is_boolean ? Cat(integer) : integer != 0 ? "True" : "False");
    }
    return absl::OkStatus();
  };
  if (const auto* positive = std::get_if<uint64_t>(&value)) {
    if (*positive <= most) return append(*positive);
  } else if (const auto* negative = std::get_if<int64_t>(&value)) {
    if ((is_signed || is_text) && ~static_cast<uint64_t>(*negative) <= most) {
      return append(*negative);
    }
  } else if (const bool* truth = std::get_if<bool>(&value); truth != nullptr && is_boolean) {
    return append(*truth ? 1 : 0);
  }
  return DoesNotFit(type, value);
}

}  // namespace

absl::StatusOr<const TensorType*> FindTensorType(std::string_view name) {
  for (const TensorType& type : kTensorTypes) {
    if (type.name == name) return &type;
  }
  const auto name_of = [](const TensorType& type) { return std::string(type.name); };
  return BadInput("the datatype ", Excerpt(name), " is none of ",
                  ListFirst(std::span(kTensorTypes), std::size(kTensorTypes), name_of));
}

absl::Status ReadBinaryValues(const TensorType& type, std::string_view bytes, int64_t count,
                              TypedValues& values) {
  const bool is_text = type.kind == ValueKind::kText;
  const int64_t needed = count * type.bytes;
  if (is_text ? std::ssize(bytes) < needed : std::ssize(bytes) != needed) {
    return BadInput("binary_data_size is ", bytes.size(), ", but the shape has ",
                    Counted(count, "value"), " of ", type.name, ", which take ", needed,
                    is_text ? " bytes or more" : " bytes");
  }
  values.kind = type.kind;
  if (is_text) return ReadBinaryTexts(bytes, count, values);
  type.read(bytes, values);
  return absl::OkStatus();
}

absl::Status AppendJsonValue(const TensorType& type, const DataEvent& value, TypedValues& values) {
  if (IsReal(type.kind)) return AppendJsonReal(type, value, values);
  const auto* text = std::get_if<std::string_view>(&value);
  if (text != nullptr && type.kind == ValueKind::kText) {
    values.AddText(*text);
  } else if (std::holds_alternative<std::nullptr_t>(value)) {
    values.AddText("");
  } else {
    return AppendJsonInteger(type, AsIntegerIfExact(value), values);
  }
  return absl::OkStatus();
}

}  // namespace shoal
