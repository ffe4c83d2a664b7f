// Fills a JsonDocument from the events of nlohmann's parser.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/store/json_document.h"
#include "io/store/limits.h"
#include "io/store/stored_text.h"

namespace shoal {
namespace {

// The parser takes a zero byte for the end. It also keeps several copies of the text since the
// start of the last string, and on an error spells out each control character there in eight bytes.
absl::Status CheckBytes(std::string_view text) {
  if (std::ssize(text) > kMaxManifestBytes) return BadInput("it is too long");
  bool in_string = false;
  bool escaped = false;
  int64_t last_quote = 0;
  for (int64_t i = 0; i < std::ssize(text); ++i) {
    if (text[i] == '\0') return BadInput("it is not JSON: byte ", i + 1, " is zero");
    if (text[i] == '"' && !escaped) {
      in_string = !in_string;
      last_quote = i;
    }
    escaped = !escaped && text[i] == '\\';
    const int64_t most = in_string ? kMaxJsonStringBytes : kMaxJsonGapBytes;
    if (i - last_quote > most) {
      return BadInput("it has more than ", most, " bytes ", in_string ? "in" : "without",
                      " a string");
    }
  }
  return absl::OkStatus();
}

}  // namespace

class JsonDocument::Builder {
 public:
  Builder(JsonDocument& document, std::string_view text) : document_(document), text_(text) {}

  bool null() { return AddText(JsonKind::kNull, "null"); }
  bool boolean(bool value) { return AddText(JsonKind::kBool, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return AddText(JsonKind::kNumber, Cat(value)); }
  bool number_unsigned(uint64_t value) { return AddText(JsonKind::kNumber, Cat(value)); }
  bool number_float(double, const std::string& text) { return AddText(JsonKind::kNumber, text); }
  bool string(const std::string& text) { return AddText(JsonKind::kString, text); }
  bool key(const std::string& text) {
    if (document_.nodes_[open_.back()].size / 2 < kMaxJsonMembers) return string(text);
    return Refuse("it has an object with more than ", kMaxJsonMembers, " keys");
  }
  bool binary(const nlohmann::json::binary_t&) { return Refuse("it is not JSON"); }
  bool start_array(size_t) { return Open(JsonKind::kList); }
  bool start_object(size_t) { return Open(JsonKind::kObject); }

  bool end_array() {
    document_.nodes_[open_.back()].end = document_.nodes_.size();
    open_.pop_back();
    return true;
  }

  bool end_object() {
    document_.nodes_[open_.back()].size /= 2;
    const auto keys = JsonValue(&document_, open_.back()).SortedKeys();
    const auto twice = std::adjacent_find(
        keys.begin(), keys.end(), [](JsonValue a, JsonValue b) { return a.text() == b.text(); });
    if (twice == keys.end()) return end_array();
    return Refuse("the key ", QuoteName(twice->text()), " appears twice");
  }

  bool parse_error(size_t position, const std::string&, const std::exception&) {
    if (position > text_.size()) return Refuse("its JSON is cut short");
    return Refuse("it is not JSON at byte ", position, ", on line ",
                  1 + std::count(text_.begin(), text_.begin() + position, '\n'));
  }

 private:
  bool Add(const Node& node) {
    if (std::ssize(document_.nodes_) > kMaxJsonNodes) {
      return Refuse("it has more than ", kMaxJsonNodes, " keys and values");
    }
    if (!open_.empty()) ++document_.nodes_[open_.back()].size;
    document_.nodes_.push_back(node);
    return true;
  }

  bool AddText(JsonKind kind, std::string_view text) {
    document_.texts_ += text;
    return Add(
        {kind, static_cast<uint32_t>(text.size()), static_cast<uint32_t>(document_.texts_.size())});
  }

  bool Open(JsonKind kind) {
    if (open_.size() == kMaxJsonDepth) return Refuse("it nests deeper than ", kMaxJsonDepth);
    if (!Add({kind})) return false;
    open_.push_back(document_.nodes_.size() - 1);
    return true;
  }

  template <typename... Parts>
  bool Refuse(const Parts&... parts) {
    document_.status_ = BadInput(parts...);
    return false;
  }

  JsonDocument& document_;
  std::string_view text_;
  std::vector<uint32_t> open_;
};

JsonDocument::JsonDocument(std::string_view text) : status_(CheckBytes(text)) {
  Builder builder(*this, text);
  if (status_.ok() && !nlohmann::json::sax_parse(text.begin(), text.end(), &builder)) {
    nodes_.resize(kRoot);
  }
}

}  // namespace shoal
