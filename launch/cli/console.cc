#include "launch/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_format.h"
#include "engine/api/engine.h"
#include "io/files/address.h"
#include "launch/cli/table.h"

namespace shoal {
namespace {

constexpr char kClearLine[] = "\r\033[K";

bool IsCapableTerminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

size_t TerminalWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string Bar(double done) {
  constexpr int kWidth = 20;
  const int filled = std::clamp(static_cast<int>(done * kWidth), 0, kWidth);
  return "[" + std::string(filled, '=') + std::string(kWidth - filled, ' ') + "] ";
}

void Say(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

int PrintResult(const std::string& text) {
  // Flushed now: under mpirun, another rank's exit may end this one.
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return 0;
  }
  std::perror("shoal: error: cannot write the result");
  return kExitFailure;
}

void PrintError(const std::string& message, bool json) {
  const std::string text = WithoutSecrets(message);  // It may quote any argument.
  Say("shoal: error: " + text + "\n");
  if (json) PrintResult(JsonLine({{"error", text}}));
}

Console::Console() : terminal_(IsCapableTerminal()) {}

void Console::Note(const std::string& line) {
  Say((bar_shown_ ? kClearLine : "") + Printable(line, "\n\t") + "\n");
  bar_shown_ = false;
}

void Console::Advance(const Progress& progress) {
  if (progress.steps == shown_.steps) return;
  const Clock::time_point now = Clock::now();
  if (first_.steps == 0) {
    first_ = progress;
    first_time_ = shown_time_ = now;
  }
  // A log gets a line at each tenth of the run, and at least one every half minute.
  const auto tenth = [](const Progress& p) { return static_cast<int>(p.done * 10); };
  const bool due = now - shown_time_ > std::chrono::milliseconds(terminal_ ? 100 : 30000);
  if (!due && tenth(progress) == tenth(shown_) && progress.done < 1) return;
  shown_ = progress;
  shown_time_ = now;

  std::string line =
      absl::StrFormat("%3d%%  epoch %d  step %d  loss %.4f", static_cast<int>(progress.done * 100),
                      progress.epoch, progress.steps, progress.loss);
  if (now > first_time_) {
    const double seconds = std::chrono::duration<double>(now - first_time_).count();
    line += absl::StrFormat("  %.0f samples/s",
                            static_cast<double>(progress.samples - first_.samples) / seconds);
  }
  bar_shown_ = terminal_;
  Say(terminal_ ? kClearLine + (Bar(progress.done) + line).substr(0, TerminalWidth() - 1)
                : line + "\n");
}

void Console::EndBar() {
  if (bar_shown_) Say("\n");
  bar_shown_ = false;
}

}  // namespace shoal
