// How a config key is declared. Reading, printing, the hints for unknown keys, the rules for
// resuming, scoring and ranks, and the test of docs/reference/config.md all walk these
// declarations:
//
//   {"epochs", Count(train.epochs, 1, kMaxEpochs), "the passes over the data", kFreeOnResume}
//
// The default is the value that the member starts with. Keys are read and printed in the order in
// which they are declared, so a key may depend on those before it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/config.h"
#include "io/yaml/output.h"
#include "io/yaml/value.h"

namespace shoal::schema {

// These flags go beside the policies of config.h.
inline constexpr KeyFlags kRequired = 1 << 8;
inline constexpr KeyFlags kShortForm = 1 << 9;  // Its value may stand for the map that it opens.

// A declared key, apart from any config.
struct KeyInfo {
  std::string path;          // Names that the user chooses are NAME, and a list adds nothing.
  KeyFlags flags = 0;        // Without those of the sections around it.
  std::string default_yaml;  // It is empty for no default, or one that other keys decide.
  bool has_keys = false;
};

// A member of a config, and how its value is spelt. It must not outlive the member. fields.h has
// the usual kinds.
struct Field {
  std::function<void(const YamlValue&)> read;
  std::function<YamlOutput(KeyFlags left_out)> write;
  std::function<std::vector<KeyInfo>()> inner_keys;  // A plain value leaves this null.
};

// Says why the keys before it leave a key without effect, as in "without decay_steps". Such a key
// is refused and not printed. Returns "" for a key that is read.
using WhyUnread = std::function<std::string()>;
WhyUnread ReadOnlyIf(std::function<bool()> is_read, std::string otherwise);

struct Key {
  // Gives the key a default that depends on the keys before it. `set` runs if the key is absent.
  Key DefaultBy(std::function<void()> set) &&;
  // Leaves out of a printed config what other keys already show, or what would only be noise.
  Key UnprintedIf(bool condition) &&;

  std::string name;
  Field field;
  std::string_view help;  // Completes "it sets ..." in the error for a bad or missing value.
  KeyFlags flags = 0;
  WhyUnread why_unread;
  std::function<void()> set_default;
  bool unprinted = false;
};
using Keys = std::vector<Key>;

// A map of these keys. With `defaults`, a key that the map lacks is read from the top-level section
// of that name, and the map may be empty.
Field Section(Keys keys, std::string defaults = "");

// Runs `check` once `field` has been read without an error. Rules between keys go here.
Field Checked(Field field, std::function<void(const YamlValue&)> check);

// Every key of a config, each section before its keys.
std::vector<KeyInfo> DeclaredKeys();

}  // namespace shoal::schema
