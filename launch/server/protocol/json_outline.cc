#include "launch/server/protocol/json_outline.h"

#include <string>
#include <utility>
#include <vector>

#include "io/characters.h"

namespace shoal {
namespace {

constexpr size_t kMostJsonDepth = 16;
constexpr int64_t kMostOutlineValues = 100'000;

std::string WithNanAsNull(std::string_view text) {
  std::string result;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!in_string && text.substr(i).starts_with("NaN")) {
      result += "null";
      i += 2;
      continue;
    }
    result += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\' && i + 1 < text.size()) result += text[++i];
  }
  return result;
}

class OutlineReader final : public nlohmann::json::json_sax_t {
 public:
  using Node = nlohmann::json;

  OutlineReader(std::string_view text, OnData on_data) : text_(text), on_data_(on_data) {}

  absl::StatusOr<Node> Read() {
    if (Node::sax_parse(text_, this)) return std::move(root_);
    if (!data_status_.ok()) return data_status_;
    const Node* name = open_.size() > 2 && InInputs() ? FindMember(*open_[2], "name") : nullptr;
    if (name == nullptr || !name->is_string()) return status_;
    return WithContext(status_, Cat("column ", Excerpt(name->get_ref<const std::string&>())));
  }

  bool null() override { return Take(nullptr); }
  bool boolean(bool value) override { return Take(value); }
  bool number_integer(int64_t value) override {
    return value < 0 ? Take(value) : Take(static_cast<uint64_t>(value));
  }
  bool number_unsigned(uint64_t value) override { return Take(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Take(value); }
  bool string(std::string& value) override { return Take(std::string_view(value)); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON has none.

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }
  bool start_object(size_t /*size*/) override {
    return data_depth_ > 0 ? Fail(BadInput("`data` holds an object")) : Open(Node::object());
  }
  bool end_object() override {
    open_.pop_back();
    return true;
  }
  bool start_array(size_t /*size*/) override {
    if (data_depth_ > 0) {
      return ++data_depth_ <= 2 || Fail(BadInput("`data` is nested more than two lists deep"));
    }
    if (open_.size() == 3 && InInputs() && open_[2]->is_object() && key_ == "data") {
      data_depth_ = 1;
      return Place(Node::array()) != nullptr;
    }
    const bool is_inputs = open_.size() == 1 && root_.is_object() && key_ == "inputs";
    if (!Open(Node::array())) return false;
    if (is_inputs) inputs_ = open_.back();
    return true;
  }
  bool end_array() override {
    if (data_depth_ == 0) return end_object();
    return --data_depth_ == 0 || Report(RowEnd{});
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Node::exception& /*error*/) override {
    if (position > text_.size()) return Fail(BadInput("the JSON ends too early"));
    constexpr size_t kBytesBefore = 20;
    return Fail(BadInput("the JSON is not valid at byte ", position, ", near ",
                         Excerpt(text_.substr(position - std::min(position, kBytesBefore)))));
  }

 private:
  bool InInputs() const { return open_[1] == inputs_; }

  bool Fail(absl::Status status) {
    status_ = std::move(status);
    return false;
  }

  template <typename Value>
  bool Take(Value value) {
    return data_depth_ == 0 ? Place(value) != nullptr : Report(value);
  }

  bool Report(const DataEvent& event) {
    data_status_ = on_data_(inputs_->size() - 1, event);
    return data_status_.ok();
  }

  bool Open(Node container) {
    if (open_.size() == kMostJsonDepth) {
      return Fail(BadInput("the JSON is nested more than ", kMostJsonDepth, " deep"));
    }
    Node* placed = Place(std::move(container));
    if (placed != nullptr) open_.push_back(placed);
    return placed != nullptr;
  }

  // Returns null after a failure.
  Node* Place(Node value) {
    if (++values_ > kMostOutlineValues) {
      status_ = absl::OutOfRangeError(
          Cat("the JSON has more than ", kMostOutlineValues, " values outside `data`"));
      return nullptr;
    }
    if (open_.empty()) return &(root_ = std::move(value));
    if (open_.back()->is_array()) return &open_.back()->emplace_back(std::move(value));
    const auto [entry, is_new] = open_.back()->emplace(key_, std::move(value));
    if (is_new) return &*entry;
    status_ = BadInput("the JSON has the key ", Excerpt(key_), " twice");
    return nullptr;
  }

  const std::string_view text_;
  const OnData on_data_;
  Node root_;
  std::vector<Node*> open_;  // The containers that have begun and not ended, outside `data`.
  const Node* inputs_ = nullptr;
  std::string key_;
  int data_depth_ = 0;
  int64_t values_ = 0;
  absl::Status status_;
  absl::Status data_status_;  // The failure of `on_data_`, which names the column itself.
};

}  // namespace

absl::StatusOr<nlohmann::json> ReadJsonOutline(std::string_view text, OnData on_data) {
  if (text.find("NaN") == std::string_view::npos) return OutlineReader(text, on_data).Read();
  return OutlineReader(WithNanAsNull(text), on_data).Read();
}

const nlohmann::json* FindMember(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const nlohmann::json* FindParameter(const nlohmann::json& owner, const char* key) {
  const nlohmann::json* parameters = FindMember(owner, "parameters");
  return parameters == nullptr ? nullptr : FindMember(*parameters, key);
}

}  // namespace shoal
