#include "io/store/json_document.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "io/store/limits.h"
#include "io/store/stored_text.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

void AppendTagged(std::string& bytes, char tag, uint64_t word) {
  bytes += tag;
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

}  // namespace

JsonKind JsonValue::kind() const { return document_->nodes_[index_].kind; }
size_t JsonValue::size() const { return document_->nodes_[index_].size; }

std::string_view JsonValue::text() const {
  return {document_->texts_.data() + document_->nodes_[index_].end - size(), size()};
}

JsonValue JsonValue::Next() const {
  const bool nests = kind() == JsonKind::kList || kind() == JsonKind::kObject;
  return {document_, nests ? document_->nodes_[index_].end : index_ + 1};
}

bool JsonValue::Expect(JsonKind wanted, const char* noun) const {
  if (kind() != wanted) Fail(Cat("must be ", noun));
  return kind() == wanted;
}

bool JsonValue::Has(std::string_view key) const {
  bool found = false;
  ForEachMember([&](std::string_view name, JsonValue) { found |= name == key; });
  return found;
}

JsonValue JsonValue::operator[](std::string_view key) const {
  if (Expect(JsonKind::kObject, "an object")) {
    JsonValue name = First();
    for (size_t i = 0; i < size(); ++i, name = name.Next().Next()) {
      if (name.text() == key) return name.Next();
    }
    Fail(Cat("lacks the key '", key, "'"));
  }
  return {document_, JsonDocument::kAbsent};
}

void JsonValue::ForEachItem(absl::FunctionRef<void(JsonValue)> visit) const {
  if (!Expect(JsonKind::kList, "a list")) return;
  JsonValue item = First();
  for (size_t i = 0; i < size() && document_->status_.ok(); ++i, item = item.Next()) visit(item);
}

void JsonValue::ForEachMember(absl::FunctionRef<void(std::string_view, JsonValue)> visit) const {
  if (!Expect(JsonKind::kObject, "an object")) return;
  JsonValue key = First();
  for (size_t i = 0; i < size() && document_->status_.ok(); ++i, key = key.Next().Next()) {
    visit(key.text(), key.Next());
  }
}

std::string_view JsonValue::String() const {
  return Expect(JsonKind::kString, "a string") ? text() : "";
}

double JsonValue::Number() const {
  double value = 0;  // Also of a number too small for a double. The parser refused large ones.
  if (Expect(JsonKind::kNumber, "a number")) {
    std::from_chars(text().data(), text().data() + size(), value);
  }
  return value;
}

int64_t JsonValue::Integer(int64_t least) const {
  const double value = Number();
  if (value >= static_cast<double>(least) && value <= kMaxJsonInteger &&
      value == std::floor(value)) {
    return static_cast<int64_t>(value);
  }
  Fail(Cat("must be a whole number from ", least, " to 2^53 - 1, not ", value));
  return least;
}

std::pair<int64_t, int64_t> JsonValue::Pair() const {
  if (kind() == JsonKind::kList && size() == 2)
    return {First().Integer(), First().Next().Integer()};
  Fail("must be a list of two numbers");
  return {};
}

std::string JsonValue::Dump() const {
  std::string json;
  const auto add = [&](const std::string& part) { json.append(json.empty() ? "" : ",") += part; };
  switch (kind()) {
    case JsonKind::kString:
      return JsonString(text());
    case JsonKind::kList:
      ForEachItem([&](JsonValue item) { add(item.Dump()); });
      return Cat("[", json, "]");
    case JsonKind::kObject:
      ForEachMember([&](std::string_view key, JsonValue value) {
        add(JsonString(key) + ":" + value.Dump());
      });
      return Cat("{", json, "}");
    default:
      return std::string(text());
  }
}

std::vector<JsonValue> JsonValue::SortedKeys() const {
  std::vector<JsonValue> keys;
  keys.reserve(size());
  for (JsonValue key = First(); keys.size() < size(); key = key.Next().Next()) keys.push_back(key);
  std::sort(keys.begin(), keys.end(), [](JsonValue a, JsonValue b) { return a.text() < b.text(); });
  return keys;
}

void JsonValue::AppendCanonical(std::string& bytes, const char* without_key) const {
  switch (kind()) {
    case JsonKind::kNumber:
      return AppendTagged(bytes, 'd', Number() == 0 ? 0 : std::bit_cast<uint64_t>(Number()));
    case JsonKind::kString:
      AppendTagged(bytes, 's', size());
      bytes += text();
      return;
    case JsonKind::kList:
      AppendTagged(bytes, 'l', size());
      return ForEachItem([&](JsonValue item) { item.AppendCanonical(bytes); });
    case JsonKind::kObject: {
      std::vector<JsonValue> keys = SortedKeys();
      if (without_key)
        std::erase_if(keys, [&](JsonValue key) { return key.text() == without_key; });
      AppendTagged(bytes, 'o', keys.size());
      for (const JsonValue key : keys) {
        key.AppendCanonical(bytes);
        key.Next().AppendCanonical(bytes);
      }
      return;
    }
    default:
      bytes += text().substr(0, 1);  // n, t or f.
  }
}

std::string JsonValue::Path() const {
  std::string path;
  for (JsonValue at = document_->root(); at.index_ < index_;) {
    const bool object = at.kind() == JsonKind::kObject;
    const auto value_of = [&](JsonValue child) { return object ? child.Next() : child; };
    JsonValue child = at.First();
    int position = 0;
    for (; value_of(child).Next().index_ <= index_; ++position) child = value_of(child).Next();
    if (object) {
      const std::string key = QuoteName(child.text());
      path += Cat(path.empty() ? "" : ".", key.substr(1, key.size() - 2));
    } else {
      path += Cat("[", position, "]");
    }
    at = value_of(child);
  }
  return path.empty() ? "its top level" : path;
}

void JsonValue::Fail(std::string_view problem) const {
  if (document_->status_.ok()) document_->status_ = BadInput(Path(), " ", problem);
}

}  // namespace shoal
