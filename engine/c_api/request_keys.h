// Reads the arguments of a command from the JSON object of its request, and checks their types.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "io/characters.h"
#include "io/json.h"
#include "kernels/runtime/status.h"

namespace shoal {

// A key that is null or absent leaves its default. Finish reports an unknown key, or else the first
// mistake.
class RequestKeys {
 public:
  explicit RequestKeys(Json object) : left_(std::move(object)) {}

  void Take(const char* key, bool& value) {
    TakeIf(key, &Json::is_boolean, "true or false", value);
  }
  void Take(const char* key, double& value) { TakeIf(key, &Json::is_number, "a number", value); }
  void Take(const char* key, int64_t& value) {
    TakeIf(key, &Json::is_number_integer, "an integer", value);
  }
  void Take(const char* key, std::string& value) { TakeIf(key, IsText, "text", value); }
  void Take(const char* key, std::vector<std::string>& value) {
    const auto is_texts = [](const Json& list) {
      return list.is_array() && std::all_of(list.begin(), list.end(), IsText);
    };
    TakeIf(key, is_texts, "a list of texts", value);
  }
  template <typename T>
  void Take(const char* key, std::optional<T>& value) {
    T given{};
    const bool is_given = !left_[key].is_null();
    Take(key, given);
    if (is_given) value = given;
  }

  template <typename T>
  void Require(const char* key, T& value) {
    Take(key, value);
    if (value.empty()) Refuse(key, " is missing or empty");
  }

  // Returns an empty text if the key is absent.
  std::string Choose(const char* key, const std::vector<std::string>& choices) {
    std::optional<std::string> value;
    Take(key, value);
    if (!value || std::ranges::count(choices, *value) > 0) return value.value_or("");
    Refuse(key, " is ", Excerpt(*value), "; expected one of ", absl::StrJoin(choices, ", "));
    return "";
  }

  void Refuse(const auto&... parts) { status_.Update(BadInput(parts...)); }

  absl::Status Finish() const {
    if (left_.empty()) return status_;
    return BadInput("there is no argument ", Excerpt(left_.begin().key()), "; there are ",
                    absl::StrJoin(known_, ", "));
  }

 private:
  // The system would cut a path at a zero.
  static bool IsText(const Json& value) {
    return value.is_string() && value.get<std::string>().find('\0') == std::string::npos;
  }

  void TakeIf(const char* key, const auto& fits, const char* expected, auto& value) {
    known_.emplace_back(key);
    const Json given = std::move(left_[key]);
    left_.erase(key);
    if (given.is_null()) return;
    if (!std::invoke(fits, given)) return Refuse(key, " must be ", expected);
    given.get_to(value);
  }

  Json left_;
  std::vector<std::string> known_;
  absl::Status status_;
};

}  // namespace shoal
