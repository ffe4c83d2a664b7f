#include "io/frames/frame_address.h"

#include <arrow/util/uri.h>

#include <cstdint>
#include <random>

#include "io/characters.h"
#include "io/files/checksum.h"
#include "kernels/runtime/status.h"

namespace shoal {

std::string NewFrameAddress(std::string_view name) {
  std::random_device entropy;
  const uint64_t token = std::uniform_int_distribution<uint64_t>()(entropy);
  // Escaped, the name cannot be taken for a folder, a partition or a password.
  return Cat(kFrameScheme, arrow::util::UriEscape(name), "#", FormatChecksum(token));
}

std::string WithFrameNames(std::string_view text) {
  constexpr size_t kTokenDigits = 16;
  std::string named;
  for (size_t at = 0; (at = text.find(kFrameScheme)) != text.npos;) {
    named += text.substr(0, at);
    text.remove_prefix(at + kFrameScheme.size());
    const size_t mark = text.find_first_of("# ");
    if (mark == text.npos || !ParseChecksum(text.substr(mark + 1, kTokenDigits))) {
      named += kFrameScheme;
      continue;
    }
    named += Cat("frame ", Excerpt(arrow::util::UriUnescape(text.substr(0, mark))));
    text.remove_prefix(mark + 1 + kTokenDigits);
  }
  return Cat(named, text);
}

}  // namespace shoal
