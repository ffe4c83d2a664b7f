// JSON from outside, read within io/store/limits.h. A node takes 12 bytes beside its text, a tenth
// of what it would in a tree of maps, since every rank reads every piece of a manifest.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/status.h"

namespace shoal {

enum class JsonKind : char { kNull, kBool, kNumber, kString, kList, kObject };

class JsonDocument;

// A view of one value. A read of the wrong kind or range leaves an error in the document and
// returns something harmless, so that callers read on and look at status() once.
class JsonValue {
 public:
  JsonKind kind() const;
  size_t size() const;  // Of a list or an object.

  bool Has(std::string_view key) const;
  JsonValue operator[](std::string_view key) const;
  // These two stop at the first error.
  void ForEachItem(absl::FunctionRef<void(JsonValue)> visit) const;
  void ForEachMember(absl::FunctionRef<void(std::string_view, JsonValue)> visit) const;

  std::string_view String() const;
  double Number() const;
  int64_t Integer(int64_t least = 0) const;
  // A list of two integers from 0.
  std::pair<int64_t, int64_t> Pair() const;

  // On one line, without spaces.
  std::string Dump() const;
  // Bytes that depend on the values alone, not on spacing, spelling or the order of keys.
  void AppendCanonical(std::string& bytes, const char* without_key = nullptr) const;

  // Records "PATH PROBLEM", unless there is an error already.
  void Fail(std::string_view problem) const;

 private:
  friend class JsonDocument;
  JsonValue(JsonDocument* document, uint32_t index) : document_(document), index_(index) {}

  bool Expect(JsonKind wanted, const char* noun) const;
  std::string_view text() const;
  JsonValue First() const { return {document_, index_ + 1}; }
  JsonValue Next() const;
  std::vector<JsonValue> SortedKeys() const;
  std::string Path() const;

  JsonDocument* document_;
  uint32_t index_;
};

class JsonDocument {
 public:
  // If `text` is not JSON, repeats a key or passes a limit, status() says so and the root is null.
  explicit JsonDocument(std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  JsonValue root() { return {this, nodes_.size() > kRoot ? kRoot : kAbsent}; }
  const absl::Status& status() const { return status_; }

 private:
  friend class JsonValue;
  class Builder;

  // In the order of the text; an object's children are key, value, key, value.
  struct Node {
    JsonKind kind = JsonKind::kNull;
    uint32_t size = 0;  // Items, members, or bytes of text.
    uint32_t end = 0;   // Past its last descendant in nodes_, or past its text in texts_.
  };
  static constexpr uint32_t kAbsent = 0;
  static constexpr uint32_t kRoot = 1;

  std::vector<Node> nodes_ = {Node()};
  std::string texts_;
  absl::Status status_;
};

}  // namespace shoal
