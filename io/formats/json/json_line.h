// Turns a line of JSON Lines into cells, which are then read as those of delimited text are. So no
// line depends on another, and 17 and "17" are one id.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

struct JsonPlace {
  int cell = 0;
  bool is_number = false;        // Then a list of one value is that value.
  std::string separator = ", ";  // What its feature expects between the items of a list.
};

// By name. A member of an object is named as in `user.id`.
struct JsonPlaces : std::unordered_map<std::string, JsonPlace> {};

// How the lines so far have used a key.
struct JsonKey {
  std::string name;
  bool has_values = false;
  bool has_objects = false;
  int list_depth = 0;
};

// Adds the keys of `line` that `places` lacks, to both. After a failure, those before the fault.
absl::Status ListJsonKeys(std::string_view line, JsonPlaces& places, std::vector<JsonKey>& keys);

class JsonSplitter {
 public:
  // A number keeps its digits, a list is printed as one, and null or an absent key is nothing.
  absl::Status Split(std::string_view line, const JsonPlaces& places);
  // Valid until the next Split. After a failure, those that came before the fault.
  std::span<const std::string_view> cells() const { return views_; }

 private:
  class Handler;
  struct Cell {
    std::string text;
    const JsonPlace* place = nullptr;  // Set once the line has had its key.
    bool is_list = false;
  };

  std::vector<Cell> cells_;
  std::vector<std::string_view> views_;
};

}  // namespace shoal
