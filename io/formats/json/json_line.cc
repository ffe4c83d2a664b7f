// Arrow's JSON reader gives a column one type for many lines, and fails them all for one that
// differs. This takes the events of a parser for each line instead.
#include "io/formats/json/json_line.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_replace.h"
#include "io/characters.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/limits.h"

namespace shoal {
namespace {

constexpr size_t kMostLineDepth = 1000;
constexpr size_t kMaxJsonNameBytes = 4096;

// Python writes NaN and Infinity, which JSON lacks. They become null and text.
std::string WithoutPythonNumbers(std::string_view line) {
  std::string mended;
  while (!line.empty()) {
    const size_t open = std::min(line.find('"'), line.size());
    size_t close = open + 1;
    while (close < line.size() && line[close] != '"') close += line[close] == '\\' ? 2 : 1;
    mended +=
        absl::StrReplaceAll(ToAbsl(line.substr(0, open)),
                            {{"NaN", "null"}, {"-Infinity", "\"-inf\""}, {"Infinity", "\"inf\""}});
    mended += line.substr(open, close + 1 - open);
    line.remove_prefix(std::min(close + 1, line.size()));
  }
  return mended;
}

// Follows the keys of a line, and tells of what lies at those that have a place.
class JsonWalker : public nlohmann::json::json_sax_t {
 public:
  absl::Status Walk(std::string_view line) {
    if (line.find('\0') != line.npos) return BadInput("the line has a zero byte, and is not JSON");
    if (line.find("NaN") != line.npos || line.find("Infinity") != line.npos) {
      nlohmann::json::sax_parse(WithoutPythonNumbers(line), this);
    } else {
      nlohmann::json::sax_parse(line, this);
    }
    return failure_;
  }

  bool null() final { return Value(Kind::kNull, ""); }
  bool boolean(bool value) final { return Value(Kind::kText, value ? "True" : "False"); }
  bool number_integer(int64_t value) final { return Number(absl::AlphaNum(value)); }
  bool number_unsigned(uint64_t value) final { return Number(absl::AlphaNum(value)); }
  // Also integers beyond 64 bits. The parser has put the locale's decimal mark in `text`.
  bool number_float(double /*value*/, const std::string& text) final {
    return Number(text.find(',') == text.npos ? text : absl::StrReplaceAll(text, {{",", "."}}));
  }
  bool string(std::string& text) final { return Value(Kind::kText, text); }
  bool binary(binary_t& /*bytes*/) final { return false; }  // Not in JSON.

  bool start_object(size_t /*size*/) final {
    return (open_.empty() || Value(Kind::kObject, "")) && Open();
  }
  bool key(std::string& key) final {
    name_.resize(open_.back().name_size);
    if (open_.size() > 1) name_ += '.';
    name_ += key;
    place_ = name_.size() <= kMaxJsonNameBytes ? PlaceOfKey() : kNoColumn;
    return failure_.ok();
  }
  bool end_object() final { return Close(); }
  bool start_array(size_t /*size*/) final {
    ++lists_;
    return Value(Kind::kList, "") && Open();
  }
  bool end_array() final {
    --lists_;
    return Close();
  }

  bool parse_error(size_t byte, const std::string& /*token*/,
                   const nlohmann::json::exception& error) final {
    // As in "syntax error while parsing value - invalid literal; last read: ...".
    std::string_view cause = error.what();
    const size_t dash = cause.substr(0, 200).find(" - ");
    cause = dash == cause.npos ? "a number is too large" : cause.substr(dash + 3);
    return Fail("the line is not valid JSON near byte ", byte, ": ",
                cause.substr(0, cause.find("; last read")));
  }

 protected:
  enum class Kind { kNull, kNumber, kText, kList, kObject };

  // Returns the place of the column name(), or kNoColumn.
  virtual int PlaceOfKey() = 0;
  // The items of a list follow it, with its place.
  virtual void Add(int place, Kind kind, std::string_view text) = 0;

  const std::string& name() const { return name_; }
  int lists() const { return lists_; }  // The lists around the value, and one that it starts.
  bool Fail(const auto&... parts) {
    failure_ = BadInput(parts...);
    return false;
  }

 private:
  struct Level {
    size_t name_size;
    int place;
  };

  bool Number(const absl::AlphaNum& text) {
    return Value(Kind::kNumber, {text.data(), text.size()});
  }
  bool Value(Kind kind, std::string_view text) {
    if (open_.empty()) return Fail("the line is not a JSON object, as in {\"user\": 17}");
    if (place_ != kNoColumn) Add(place_, kind, text);
    return failure_.ok();
  }
  bool Open() {
    open_.push_back({name_.size(), place_});
    return open_.size() <= kMostLineDepth ||
           Fail("the line nests more than the limit of ", kMostLineDepth, " objects and lists");
  }
  bool Close() {
    name_.resize(open_.back().name_size);
    place_ = open_.back().place;
    open_.pop_back();
    return true;
  }

  std::vector<Level> open_;
  std::string name_;
  int place_ = kNoColumn;
  int lists_ = 0;
  absl::Status failure_;
};

class JsonKeyLister : public JsonWalker {
 public:
  JsonKeyLister(JsonPlaces& places, std::vector<JsonKey>& keys) : places_(places), keys_(keys) {}

 private:
  int PlaceOfKey() override {
    const auto [entry, is_new] =
        places_.try_emplace(name(), JsonPlace{static_cast<int>(keys_.size())});
    if (is_new) keys_.push_back({name()});
    if (std::ssize(keys_) > kMaxColumns) Fail("more than the limit of ", kMaxColumns, " keys");
    return entry->second.cell;
  }

  void Add(int place, Kind kind, std::string_view /*text*/) override {
    JsonKey& key = keys_[place];
    key.has_values |= kind == Kind::kNumber || kind == Kind::kText;
    key.has_objects |= kind == Kind::kObject;
    key.list_depth = std::max(key.list_depth, lists());
  }

  JsonPlaces& places_;
  std::vector<JsonKey>& keys_;
};

}  // namespace

class JsonSplitter::Handler : public JsonWalker {
 public:
  Handler(const JsonPlaces& places, std::vector<Cell>& cells) : places_(places), cells_(cells) {}

 private:
  int PlaceOfKey() override {
    const auto entry = places_.find(name());
    if (entry == places_.end()) return kNoColumn;
    Cell& cell = cells_[entry->second.cell];
    // In a list of objects, each has the key again.
    if (std::exchange(cell.place, &entry->second) != nullptr && !(lists() > 0 && cell.is_list)) {
      Fail("the line has the key '", name(), "' twice");
    }
    return entry->second.cell;
  }

  void Add(int place, Kind kind, std::string_view text) override {
    Cell& cell = cells_[place];
    if (kind == Kind::kObject) {
      Fail("'", name(), "' holds an object; name one of its members, as in '", name(), ".id'");
    } else if (lists() > 1) {
      Fail("'", name(), "' holds lists of lists; a bag is one flat list");
    } else if (lists() == 0) {
      cell.text = text;
    } else {
      cell.is_list = true;
      if (kind == Kind::kNumber || kind == Kind::kText) AddItem(kind, text, cell);
    }
  }

  void AddItem(Kind kind, std::string_view item, Cell& cell) {
    std::string& list = cell.text;
    if (!list.empty()) {
      if (cell.place->is_number)
        Fail("'", name(), "' is a list of several values, and needs a number");
      list += cell.place->separator;
    }
    if (kind == Kind::kNumber || cell.place->is_number) {
      list += item;
      return;
    }
    list += '"';
    for (const char c : item) {
      if (c == '"' || c == '\\') list += '\\';
      list += c;
    }
    list += '"';
  }

  const JsonPlaces& places_;
  std::vector<Cell>& cells_;
};

absl::Status ListJsonKeys(std::string_view line, JsonPlaces& places, std::vector<JsonKey>& keys) {
  return JsonKeyLister(places, keys).Walk(line);
}

absl::Status JsonSplitter::Split(std::string_view line, const JsonPlaces& places) {
  cells_.resize(places.size());
  for (Cell& cell : cells_) {
    cell.text.clear();
    cell.place = nullptr;
    cell.is_list = false;
  }
  absl::Status status = Handler(places, cells_).Walk(line);
  views_.clear();
  for (Cell& cell : cells_) {
    if (cell.is_list && !cell.place->is_number) cell.text.insert(0, 1, '[') += ']';
    views_.push_back(cell.text);
  }
  return status;
}

}  // namespace shoal
