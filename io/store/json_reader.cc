#include "io/store/json_reader.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "io/characters.h"
#include "io/files/checksum.h"
#include "io/store/limits.h"

namespace shoal {
namespace {

// The parser takes a zero byte for the end. It also keeps several copies of the text since the
// start of the last string, and on an error spells out each control character there in eight bytes.
absl::Status CheckJsonBytes(std::string_view text) {
  if (std::ssize(text) > kMaxManifestBytes) return BadInput("it is too long");
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    return BadInput("it is not JSON: byte ", zero + 1, " is zero");
  }
  for (size_t at = 0; at + kMaxJsonGapBytes < text.size(); ++at) {
    const size_t quote = text.substr(at, kMaxJsonGapBytes + 1).rfind('"');
    if (quote == std::string_view::npos) {
      return BadInput("it has more than ", kMaxJsonGapBytes, " bytes without a quote");
    }
    at += quote;
  }
  return absl::OkStatus();
}

// This pass keeps no value. A callback cannot also build the tree: the library then searches a
// whole list after each object in it.
absl::Status CheckJsonShape(std::string_view text) try {
  using Event = nlohmann::json::parse_event_t;
  int64_t nodes = 0;
  // The keys of the open object at each depth.
  std::vector<std::set<std::string>> keys(kMaxJsonDepth + 1);
  const auto check = [&](int depth, Event event, const nlohmann::json& parsed) {
    if (event == Event::object_end || event == Event::array_end) return false;
    if (++nodes > kMaxJsonNodes) {
      throw BadInput("it has more than ", kMaxJsonNodes, " keys and values");
    }
    if (event == Event::value) return false;
    if (event != Event::key) {
      if (depth == kMaxJsonDepth) throw BadInput("it nests deeper than ", kMaxJsonDepth);
      keys[depth + 1].clear();
    } else if (const auto& key = parsed.get_ref<const std::string&>();
               !keys[depth].insert(key).second) {
      throw BadInput("the key ", Excerpt(key), " appears twice");
    } else if (std::ssize(keys[depth]) > kMaxJsonMembers) {
      throw BadInput("it has an object with more than ", kMaxJsonMembers, " keys");
    }
    return true;
  };
  const nlohmann::json nothing = nlohmann::json::parse(text, check);
  return absl::OkStatus();
} catch (const absl::Status& refusal) {
  return refusal;
} catch (const nlohmann::json::parse_error& error) {
  if (error.byte > text.size()) return BadInput("its JSON is cut short");
  return BadInput("it is not JSON at byte ", error.byte, ", on line ",
                  1 + std::ranges::count(text.substr(0, error.byte), '\n'));
} catch (const nlohmann::json::out_of_range&) {
  return BadInput("it has a number that is too large for a double");
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJson(std::string_view text) {
  SHOAL_RETURN_IF_ERROR(CheckJsonBytes(text));
  SHOAL_RETURN_IF_ERROR(CheckJsonShape(text));
  return nlohmann::json::parse(text);
}

bool JsonReader::Expect(bool holds, const char* noun) const {
  if (!holds) Fail(Cat("must be ", noun));
  return holds;
}

JsonReader JsonReader::Item(size_t index) const {
  return {json_[index], status_, Cat(path_, "[", index, "]")};
}

JsonReader JsonReader::Member(const nlohmann::json& value, std::string_view key) const {
  const std::string quoted = Excerpt(key);
  return {value, status_,
          Cat(path_, path_.empty() ? "" : ".", quoted.substr(1, quoted.size() - 2))};
}

bool JsonReader::Has(std::string_view key) const {
  return Expect(json_.is_object(), "an object") && json_.contains(std::string(key));
}

JsonReader JsonReader::operator[](std::string_view key) const {
  static const nlohmann::json kAbsent;
  if (Has(key)) return Member(json_[std::string(key)], key);
  Fail(Cat("lacks the key '", key, "'"));
  return {kAbsent, status_};
}

void JsonReader::ForEachItem(absl::FunctionRef<void(const JsonReader&)> visit) const {
  if (!Expect(json_.is_array(), "a list")) return;
  for (size_t i = 0; i < json_.size() && status_.ok(); ++i) visit(Item(i));
}

void JsonReader::ForEachMember(
    absl::FunctionRef<void(std::string_view, const JsonReader&)> visit) const {
  if (!Expect(json_.is_object(), "an object")) return;
  for (auto member = json_.begin(); member != json_.end() && status_.ok(); ++member) {
    visit(member.key(), Member(*member, member.key()));
  }
}

std::string_view JsonReader::String() const {
  if (!Expect(json_.is_string(), "a string")) return "";
  return json_.get_ref<const std::string&>();
}

double JsonReader::Number() const {
  return Expect(json_.is_number(), "a number") ? json_.get<double>() : 0;
}

int64_t JsonReader::Integer(int64_t least) const {
  const double value = Number();
  if (value >= static_cast<double>(least) && value <= kMaxJsonInteger &&
      value == std::floor(value)) {
    return static_cast<int64_t>(value);
  }
  Fail(Cat("must be a whole number from ", least, " to 2^53 - 1, not ", value));
  return least;
}

std::pair<int64_t, int64_t> JsonReader::Pair() const {
  if (!Expect(json_.is_array() && json_.size() == 2, "a list of two numbers")) return {};
  return {Item(0).Integer(), Item(1).Integer()};
}

uint64_t JsonReader::Checksum() const {
  const std::optional<uint64_t> checksum = ParseChecksum(String());
  return Expect(checksum.has_value(), "16 lowercase hex digits") ? *checksum : 0;
}

std::string JsonReader::ObjectText() const {
  return Expect(json_.is_object(), "an object") ? json_.dump() : "{}";
}

void JsonReader::Fail(std::string_view problem) const {
  if (status_.ok()) status_ = BadInput(path_.empty() ? "its top level" : path_, " ", problem);
}

}  // namespace shoal
