#pragma once

#include <fstream>
#include <functional>

#include "io/store/store.h"
#include "io/store/tensor_writer.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {

inline std::string Contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);  // Throws if it is not there.
}

inline TensorPart Whole(const std::string& name, DType type, int64_t rows, int64_t cols) {
  return {name, type, rows, cols, {0, 0, rows, cols}};
}

// Every tensor's values follow from its name and the place, in bytes from its left edge.
inline char ByteAt(size_t name_hash, int64_t row, int64_t byte) {
  return static_cast<char>((name_hash + row * 1000003 + byte) * 0x9e3779b97f4a7c15 >> 56);
}

inline void FillPart(const TensorPart& part, int64_t first_row, const Matrix& rows) {
  const size_t hash = std::hash<std::string>()(part.name);
  const int64_t size = SizeOf(part.type);
  auto* next = static_cast<char*>(rows.data);
  for (int64_t row = first_row; row < first_row + rows.rows; ++row) {
    for (int64_t byte = 0; byte < rows.cols * size; ++byte) {
      *next++ = ByteAt(hash, part.region.first_row + row, part.region.first_col * size + byte);
    }
  }
}

// Writes the files "0", "1" and so on, as ranks do, and returns the folder `dir`/saved.
inline std::string Save(const TempDir& dir, const std::vector<std::vector<TensorPart>>& files,
                        int64_t chunk_bytes = kDefaultChunkBytes) {
  std::filesystem::create_directory(dir.Path("new"));
  Manifest whole;
  for (size_t i = 0; i < files.size(); ++i) {
    std::vector<int64_t> next_rows(files[i].size());
    const auto fill = [&](size_t part, int64_t first_row, const Matrix& rows) {
      EXPECT_EQ(std::exchange(next_rows[part], first_row + rows.rows), first_row);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(rows.data) % SizeOf(rows.type), 0);
      EXPECT_TRUE(rows.rows == 1 || rows.rows * rows.cols * SizeOf(rows.type) <= chunk_bytes);
      FillPart(files[i][part], first_row, rows);
      return absl::OkStatus();
    };
    Manifest own;
    Must(WriteTensorFile(dir.Path("new"), Cat(i), files[i], fill, own, chunk_bytes));
    MergeFiles(Must(ParseFiles(FormatFiles(own))), whole);
  }
  Must(PublishFolder(dir.Path("new"), whole, dir.Path("saved")));
  return dir.Path("saved");
}

inline bool HasRightValues(const std::string& name, int64_t first_row, int64_t first_col,
                           const Matrix& block) {
  const size_t hash = std::hash<std::string>()(name);
  const int64_t size = SizeOf(block.type);
  bool right = reinterpret_cast<uintptr_t>(block.data) % size == 0;
  for (int64_t row = 0; row < block.rows; ++row) {
    const char* values = static_cast<char*>(block.data) + row * block.stride * size;
    for (int64_t byte = 0; byte < block.cols * size; ++byte) {
      right &= values[byte] == ByteAt(hash, first_row + row, first_col * size + byte);
    }
  }
  return right;
}

// Expects right values even if the read then fails, and each cell once if it does not.
inline absl::Status ReadAndCheck(TensorStore& store, const StoredTensor& tensor,
                                 const Region& region) {
  std::vector<char> seen(region.rows * region.cols);
  SHOAL_RETURN_IF_ERROR(
      store.Read(tensor, region, [&](int64_t first_row, int64_t first_col, const Matrix& block) {
        EXPECT_TRUE(HasRightValues(tensor.name, first_row, first_col, block));
        for (int64_t row = 0; row < block.rows; ++row) {
          const int64_t start = (first_row + row - region.first_row) * region.cols;
          for (int64_t col = 0; col < block.cols; ++col) {
            ++seen.at(start + first_col + col - region.first_col);
          }
        }
        return absl::OkStatus();
      }));
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 1), std::ssize(seen));
  return absl::OkStatus();
}

inline absl::Status ReadEverything(const std::string& folder) {
  SHOAL_ASSIGN_OR_RETURN(const auto store, TensorStore::Open(folder));
  for (const StoredTensor& tensor : store->manifest().tensors) {
    SHOAL_RETURN_IF_ERROR(ReadAndCheck(*store, tensor, {0, 0, tensor.rows, tensor.cols}));
  }
  return absl::OkStatus();
}

inline absl::Status OpenAndVerify(const std::string& folder) {
  SHOAL_ASSIGN_OR_RETURN(const auto store, TensorStore::Open(folder));
  return store->Verify();
}

}  // namespace shoal
