// The text that stands for a frame in place of a path: frame://NAME#TOKEN. The token is random, so
// an address that was stored with a run reaches no frame of another process.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

inline constexpr std::string_view kFrameScheme = "frame://";

constexpr bool IsFrame(std::string_view path) { return path.starts_with(kFrameScheme); }

std::string NewFrameAddress(std::string_view name);

// Rewrites each address in a message as `frame 'NAME'`.
std::string WithFrameNames(std::string_view text);

}  // namespace shoal
