#include "engine/saved/data_state.h"

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "io/files/checksum.h"
#include "io/store/limits.h"
#include "io/store/stored_text.h"

namespace shoal {
namespace {

// A few numbers as one string, which keeps a long list short and within the limits on JSON.
std::string JoinNumbers(std::initializer_list<int64_t> numbers) {
  return absl::StrJoin(numbers, " ");
}

template <size_t kCount>
std::array<int64_t, kCount> ReadNumbers(const JsonReader& value) {
  const std::vector<std::string> words = absl::StrSplit(ToAbsl(value.String()), ' ');
  std::array<int64_t, kCount> numbers = {};
  for (size_t i = 0; i < kCount; ++i) {
    if (words.size() != kCount || !absl::SimpleAtoi(words[i], &numbers[i]) || numbers[i] < 0 ||
        numbers[i] > kMaxJsonInteger) {
      value.Fail(Cat("must be ", kCount, " whole numbers from 0"));
      return {};
    }
  }
  return numbers;
}

void AddRowPlaces(const RowPlaces& rows, nlohmann::json& json) {
  json["rows_read"] = rows.read;
  if (rows.total) json["rows"] = *rows.total;
  if (rows.cut_hash) json["cut_hash"] = FormatChecksum(*rows.cut_hash);
  json["row_marks"] = absl::StrJoin(rows.marks, " ", [](std::string* text, const RowMark& mark) {
    *text += Cat(mark.row, ":", FormatChecksum(mark.hash));
  });
}

RowPlaces ReadRowPlaces(const JsonReader& file) {
  RowPlaces rows = {.read = file["rows_read"].Integer()};
  if (file.Has("rows")) rows.total = file["rows"].Integer();
  if (file.Has("cut_hash")) rows.cut_hash = file["cut_hash"].Checksum();
  const JsonReader marks = file["row_marks"];
  for (const auto text : absl::StrSplit(ToAbsl(marks.String()), ' ', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(text, ':');
    const int64_t least = rows.marks.empty() ? 0 : rows.marks.back().row + 1;
    const std::optional<uint64_t> hash = ParseChecksum(parts.second);
    int64_t row = 0;
    if (!absl::SimpleAtoi(parts.first, &row) || !hash || row < least || row >= rows.read) {
      marks.Fail("must list ROW:HASH for rows that were read, in order");
      break;
    }
    rows.marks.push_back({row, *hash});
  }
  return rows;
}

void ReadSplit(const JsonReader& value, LanePlan& plan) {
  constexpr int64_t kMostRecords = int64_t{1} << 40;
  const auto [file, lane, begin, records] = ReadNumbers<4>(value);
  const Split last = plan.splits.empty() ? Split{.file = -1} : plan.splits.back();
  const bool in_order =
      begin == 0 ? file == last.file + 1 : file == last.file && begin > last.begin;
  if (!in_order || lane >= plan.lanes || records > kMostRecords) {
    return value.Fail("must be the next split of the files, in one of the lanes");
  }
  plan.splits.push_back({static_cast<int32_t>(file), static_cast<int32_t>(lane), begin, records});
}

}  // namespace

nlohmann::json DataFilesJson(const std::vector<DataFile>& files) {
  nlohmann::json list = nlohmann::json::array();
  for (const DataFile& file : files) {
    nlohmann::json json = {{"path", EscapeBytes(file.path)},
                           {"bytes", file.bytes},
                           {"ends_hash", FormatChecksum(file.ends_hash)},
                           {"modified_us", file.modified_us},
                           {"hashed_bytes", file.hashed_bytes},
                           {"hash", FormatChecksum(file.hash)}};
    for (const SummedRange& range : file.ranges) {
      json["ranges"].push_back(JoinNumbers({range.begin, range.end, range.crc}));
    }
    for (const auto& [cut, rows] : file.rows) {
      AddRowPlaces(rows,
                   cut == 0 ? json : json["splits"].emplace_back(nlohmann::json{{"cut", cut}}));
    }
    list.push_back(std::move(json));
  }
  return list;
}

std::vector<DataFile> ReadDataFiles(const JsonReader& list) {
  std::vector<DataFile> files;
  list.ForEachItem([&](const JsonReader& value) {
    DataFile& file = files.emplace_back(DataFile{.path = UnescapeBytes(value["path"].String()),
                                                 .bytes = value["bytes"].Integer(),
                                                 .ends_hash = value["ends_hash"].Checksum()});
    if (value.Has("hash")) {
      file.modified_us = value["modified_us"].Integer(-kMaxJsonInteger);
      file.hashed_bytes = value["hashed_bytes"].Integer();
      file.hash = value["hash"].Checksum();
    }
    if (value.Has("ranges")) {
      value["ranges"].ForEachItem([&](const JsonReader& range) {
        const auto [begin, end, crc] = ReadNumbers<3>(range);
        if (end <= begin || crc > UINT32_MAX) range.Fail("must be BEGIN END CRC");
        file.ranges.push_back({begin, end, static_cast<uint32_t>(crc)});
      });
    }
    if (value.Has("rows_read")) file.rows[0] = ReadRowPlaces(value);
    if (!value.Has("splits")) return;
    value["splits"].ForEachItem([&](const JsonReader& split) {
      file.rows[split["cut"].Integer(1)] = ReadRowPlaces(split);
    });
  });
  return files;
}

nlohmann::json LanesJson(const LanePlan& plan, const PassPosition& position) {
  nlohmann::json json = {{"count", plan.lanes},
                         {"window_bytes", plan.window_bytes},
                         {"batch", position.batch},
                         {"splits", nlohmann::json::array()},
                         {"positions", nlohmann::json::array()}};
  if (!plan.latest_time.empty()) json["latest_time"] = plan.latest_time;
  // One lane has each file whole.
  for (size_t i = 0; plan.lanes > 1 && i < plan.splits.size(); ++i) {
    const Split& split = plan.splits[i];
    json["splits"].push_back(JoinNumbers({split.file, split.lane, split.begin, split.records}));
  }
  for (const auto& [place, before, window, size, taken] : position.lanes) {
    json["positions"].push_back(JoinNumbers(
        {place.split, place.record, place.byte, place.number, before, window, size, taken}));
  }
  return json;
}

void ReadLanes(const JsonReader& value, LanePlan& plan, PassPosition& position) {
  plan.lanes = value["count"].Integer(1);
  if (plan.lanes > kMaxLanes) value["count"].Fail(Cat("must be at most ", kMaxLanes));
  plan.window_bytes = value["window_bytes"].Integer(1);
  value["splits"].ForEachItem([&](const JsonReader& split) { ReadSplit(split, plan); });
  if (value.Has("latest_time")) plan.latest_time = value["latest_time"].String();
  position.batch = value["batch"].Integer();
  value["positions"].ForEachItem([&](const JsonReader& lane) {
    const auto [split, record, byte, number, before, window, size, taken] = ReadNumbers<8>(lane);
    position.lanes.push_back({{split, record, byte, number}, before, window, size, taken});
  });
  if (!position.lanes.empty() && std::ssize(position.lanes) != plan.lanes) {
    value["positions"].Fail("must have one entry for each lane, or none");
  }
}

}  // namespace shoal
