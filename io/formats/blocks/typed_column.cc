#include "io/formats/blocks/typed_column.h"

#include <charconv>
#include <cmath>
#include <cstring>

namespace shoal {

size_t TypedValues::size() const {
  if (kind == ValueKind::kText) return ends.size();
  return is_real() ? reals.size() : integers.size();
}

void TypedValues::DropFirst(size_t count) {
  if (count == 0) return;
  const auto drop = [&](auto& items) { items.erase(items.begin(), items.begin() + count); };
  if (kind != ValueKind::kText) return is_real() ? drop(reals) : drop(integers);
  const size_t dropped_bytes = ends[count - 1];
  bytes.erase(0, dropped_bytes);
  drop(ends);
  for (size_t& end : ends) end -= dropped_bytes;
}

std::string_view TypedValues::Spell(size_t i, Digits& digits) const {
  const auto write = [&](auto number) {
    return std::string_view(
        digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  };
  switch (kind) {
    case ValueKind::kBoolean:
      return integers[i] != 0 ? "True" : "False";
    case ValueKind::kSigned:
      return write(integers[i]);
    case ValueKind::kUnsigned:
      return write(static_cast<uint64_t>(integers[i]));
    case ValueKind::kText:
      return TextAt(i);
    case ValueKind::kFloat32:
    case ValueKind::kFloat64:
      break;
  }
  const double real = reals[i];
  if (std::isnan(real)) return "";
  // The shortest text of 100000 would be 1e+05, which is another id.
  if (real != 0 && std::abs(real) < 1e16 && real == std::trunc(real)) {
    return write(static_cast<int64_t>(real));
  }
  return kind == ValueKind::kFloat32 ? write(static_cast<float>(real)) : write(real);
}

std::string_view TypedValues::SpellNumber(size_t i, Digits& digits) const {
  std::array<uint32_t, 3> parts;
  if (!intervals || TextAt(i).size() != sizeof(parts)) return Spell(i, digits);
  std::memcpy(parts.data(), TextAt(i).data(), sizeof(parts));
  const auto [months, days, milliseconds] = parts;
  const double seconds = (30.0 * months + days) * 86'400 + milliseconds / 1e3;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), seconds,
                                       std::chars_format::fixed)
                             .ptr};
}

}  // namespace shoal
