// The kinds of value that a key can have. Each binds a member, which may also be a std::optional.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "engine/config/key.h"
#include "engine/config/names.h"

namespace shoal::schema {

// `read` takes a YamlValue and returns the member's value, which ToYaml prints.
template <typename T, typename Reader>
Field Value(T& member, Reader read) {
  return {.read = [&member, read](const YamlValue& value) { member = std::invoke(read, value); },
          .write = [&member](KeyFlags /*left_out*/) { return ToYaml(member); }};
}

inline Field Text(std::string& member) { return Value(member, &YamlValue::Text); }
inline Field Boolean(bool& member) { return Value(member, &YamlValue::Boolean); }

template <typename T>
Field Count(T& member, uint64_t min, uint64_t max) {
  return Value(member, [min, max](const YamlValue& value) { return value.Unsigned(min, max); });
}

// A member that starts outside the range, such as a holdout of 0, is unset and not printed.
template <typename T>
Field Number(T& member, NumberRange range = {}) {
  using Real =
      std::conditional_t<std::is_same_v<T, float> || std::is_same_v<T, std::optional<float>>, float,
                         double>;
  return {.read = [&member, range](const YamlValue& value) { member = value.Number<Real>(range); },
          .write =
              [&member, range](KeyFlags /*left_out*/) {
                const std::optional<Real> number = member;
                return number && range.Contains(*number) ? ToYaml(number) : YamlOutput();
              }};
}

// A member whose value has no name is unset and not printed.
template <typename T, typename U, size_t N>
Field OneOf(T& member, const Choice<U> (&names)[N]) {
  return {.read = [&member, &names](const YamlValue& value) { member = ReadChoice(value, names); },
          .write =
              [&member, &names](KeyFlags /*left_out*/) {
                for (const Choice<U>& choice : names) {
                  if (member == choice.value) return ToYaml(choice.name);
                }
                return YamlOutput();
              }};
}

// Spells the unset member of `field` as `auto`.
inline Field OrAuto(const Field& field) {
  return {.read =
              [field](const YamlValue& value) {
                if (value.Text() != "auto") field.read(value);
              },
          .write =
              [field](KeyFlags left_out) {
                const YamlOutput value = field.write(left_out);
                return value.kind == YamlOutput::Kind::kNothing ? ToYaml("auto") : value;
              }};
}

// Entries with keys of their own, where `declare` returns the Section of one entry. They are a map
// in the order written if T has a `name`, and otherwise a list.
template <typename T, typename Declare>
Field Repeated(std::vector<T>& entries, Declare declare) {
  constexpr bool kNamed = requires(T entry) { entry.name; };
  const auto read = [&entries, declare](const YamlValue& all) {
    for (const YamlValue& value : kNamed ? all.Entries() : all.Items()) {
      T& entry = entries.emplace_back();
      if constexpr (kNamed) entry.name = value.key();
      if (value.ok()) declare(entry).read(value);
    }
  };
  const auto write = [&entries, declare](KeyFlags left_out) {
    YamlOutput all = kNamed ? YamlOutput::Map() : YamlOutput::List();
    for (T& entry : entries) {
      std::string name;
      if constexpr (kNamed) name = entry.name;
      all.Add(name, declare(entry).write(left_out));
    }
    return all;
  };
  const auto inner_keys = [declare] {
    T entry;
    std::vector<KeyInfo> keys = declare(entry).inner_keys();
    for (KeyInfo& key : keys) key.path.insert(0, kNamed ? "NAME." : "");
    return keys;
  };
  return {read, write, inner_keys};
}

}  // namespace shoal::schema
