// The notes, warnings and progress of a call, kept until shoal_call_news asks for them.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "engine/cluster/reporter.h"
#include "io/json.h"

namespace shoal {

class News : public Reporter {
 public:
  void Note(const std::string& line) override { Keep(line, notes_); }
  void Warn(const std::string& text) override { Keep(text, warnings_); }
  void Advance(const Progress& progress) override {
    const std::lock_guard lock(mutex_);
    progress_ = progress;
  }

  // Another thread may call this.
  Json Take() {
    const std::lock_guard lock(mutex_);
    Json news = {{"notes", std::exchange(notes_, {})},
                 {"warnings", std::exchange(warnings_, {})},
                 {"progress", nullptr}};
    if (!progress_) return news;
    news["progress"] = {{"done", progress_->done},
                        {"epoch", progress_->epoch},
                        {"steps", progress_->steps},
                        {"samples", progress_->samples},
                        {"loss", progress_->loss}};
    return news;
  }

 private:
  static constexpr size_t kMostLines = 1000;  // The owner may never ask.

  void Keep(const std::string& line, std::deque<std::string>& lines) {
    const std::lock_guard lock(mutex_);
    lines.push_back(line);
    if (lines.size() > kMostLines) lines.pop_front();
  }

  std::mutex mutex_;
  std::deque<std::string> notes_;
  std::deque<std::string> warnings_;
  std::optional<Progress> progress_;
};

}  // namespace shoal
