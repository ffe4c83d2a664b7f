// A YAML document to be printed, as a tree that is built from C++ values.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "io/yaml/scalar.h"

namespace shoal {

struct YamlOutput {
  // kNothing is an unset value, which a map leaves out. kLiteral is a number or a boolean.
  enum class Kind { kNothing, kLiteral, kText, kList, kMap };

  static YamlOutput List() { return {Kind::kList}; }
  static YamlOutput Map() { return {Kind::kMap}; }

  // Appends an entry to a map, or with an empty `name` an item to a list.
  template <typename T>
  YamlOutput& Add(std::string_view name, T value, std::string_view remark = "");

  bool operator==(const YamlOutput&) const = default;

  Kind kind = Kind::kNothing;
  std::string text;
  std::string key;
  std::vector<YamlOutput> children;
  std::vector<std::string> heading;  // Lines of comment above it, or at the top of the document.
  std::string comment;               // Follows the value on its line.
};

// Empty text and an empty optional are kNothing.
template <typename T>
YamlOutput ToYaml(T value) {
  using Kind = YamlOutput::Kind;
  if constexpr (std::is_same_v<T, YamlOutput>) {
    return value;
  } else if constexpr (std::is_same_v<T, bool>) {
    return {Kind::kLiteral, value ? "true" : "false"};
  } else if constexpr (std::is_integral_v<T>) {
    return {Kind::kLiteral, std::to_string(value)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return {Kind::kLiteral, YamlNumber(value)};
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return {std::string_view(value).empty() ? Kind::kNothing : Kind::kText, std::string(value)};
  } else if constexpr (requires { value.has_value(); }) {
    return value ? ToYaml(*value) : YamlOutput();
  } else if constexpr (requires { typename T::mapped_type; }) {
    YamlOutput map = YamlOutput::Map();
    for (const auto& entry : value) map.Add(entry.first, entry.second);
    return map;
  } else {
    YamlOutput list = YamlOutput::List();
    for (const auto& item : value) list.Add("", item);
    return list;
  }
}

template <typename T>
YamlOutput& YamlOutput::Add(std::string_view name, T value, std::string_view remark) {
  YamlOutput child = ToYaml(std::move(value));
  child.key = name;
  child.comment = remark;
  if (child.kind != Kind::kNothing) children.push_back(std::move(child));
  return *this;
}

// ParseYaml reads every text back with the same bytes. The result has no final line break.
std::string PrintYaml(const YamlOutput& root);

// A name as a config spells it, for messages.
inline std::string YamlText(std::string_view text) { return PrintYaml(ToYaml(text)); }

}  // namespace shoal
