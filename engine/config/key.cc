#include "engine/config/key.h"

#include <memory>
#include <utility>

namespace shoal::schema {
namespace {

template <typename T>
std::vector<std::string> NamesOf(const std::vector<T>& keys, std::string T::*name) {
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const T& key : keys) names.push_back(key.*name);
  return names;
}

std::string UnreadCause(const Key& key) { return key.why_unread ? key.why_unread() : ""; }

void ReadKey(const Key& key, const YamlValue& value) {
  if (const std::string cause = UnreadCause(key); !cause.empty()) {
    value.NeverRead(cause);
  } else if (value.present() || (key.flags & kRequired) != 0) {
    return key.field.read(value.WithHelp(key.help));
  } else if (key.set_default) {
    key.set_default();
  }
  // `--set a.b=null` leaves `a` absent, but a misspelt `b` must still be noticed.
  if (value.is_mentioned() && key.field.inner_keys) {
    value.AllowKeys(NamesOf(key.field.inner_keys(), &KeyInfo::path));
  }
}

void ReadKeys(const Keys& keys, const std::string& defaults, const YamlValue& map) {
  const bool inherits = !defaults.empty();
  const bool is_short = (keys.front().flags & kShortForm) != 0 && !map.is_map();
  if (!is_short && !(inherits && map.is_empty())) map.AllowKeys(NamesOf(keys, &Key::name));
  for (const Key& key : keys) {
    if (!map.ok()) return;
    YamlValue value = is_short && (key.flags & kShortForm) != 0 ? map : map[key.name];
    if (inherits && !value.present()) {
      if (const YamlValue inherited = map.Root()[defaults][key.name]; inherited.present()) {
        value = inherited;
      } else if ((key.flags & kRequired) != 0) {
        value.WithHelp(key.help).FailWithHelp(Cat("required, but missing here and in ", defaults));
      }
    }
    ReadKey(key, value);
  }
}

YamlOutput WriteKeys(const Keys& keys, KeyFlags left_out) {
  YamlOutput map = YamlOutput::Map();
  for (const Key& key : keys) {
    if (key.unprinted || (key.flags & left_out) != 0 || !UnreadCause(key).empty()) continue;
    map.Add(key.name, key.field.write(left_out));
  }
  if (map.children.empty()) return {};
  const bool is_short = (keys.front().flags & kShortForm) != 0 && map.children.size() == 1 &&
                        map.children.front().key == keys.front().name;
  return is_short ? map.children.front() : map;
}

std::vector<KeyInfo> ListKeys(const Keys& keys) {
  std::vector<KeyInfo> list;
  for (const Key& key : keys) {
    const bool has_default = (key.flags & kRequired) == 0 && !key.set_default;
    list.push_back({.path = key.name,
                    .flags = key.flags,
                    .default_yaml = has_default ? PrintYaml(key.field.write(0)) : "",
                    .has_keys = key.field.inner_keys != nullptr});
    if (!key.field.inner_keys) continue;
    for (KeyInfo& inner : key.field.inner_keys()) {
      inner.path = Cat(key.name, ".", inner.path);
      list.push_back(std::move(inner));
    }
  }
  return list;
}

}  // namespace

WhyUnread ReadOnlyIf(std::function<bool()> is_read, std::string otherwise) {
  return [is_read = std::move(is_read), otherwise = std::move(otherwise)] {
    return is_read() ? "" : otherwise;
  };
}

Key Key::DefaultBy(std::function<void()> set) && {
  set_default = std::move(set);
  return std::move(*this);
}

Key Key::UnprintedIf(bool condition) && {
  unprinted = condition;
  return std::move(*this);
}

Field Section(Keys keys, std::string defaults) {
  const auto shared = std::make_shared<const Keys>(std::move(keys));
  return {.read = [shared, defaults = std::move(defaults)](
                      const YamlValue& map) { ReadKeys(*shared, defaults, map); },
          .write = [shared](KeyFlags left_out) { return WriteKeys(*shared, left_out); },
          .inner_keys = [shared] { return ListKeys(*shared); }};
}

Field Checked(Field field, std::function<void(const YamlValue&)> check) {
  field.read = [read = std::move(field.read), check = std::move(check)](const YamlValue& value) {
    read(value);
    if (value.ok()) check(value);
  };
  return field;
}

}  // namespace shoal::schema
