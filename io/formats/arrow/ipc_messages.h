// Finds the messages of an Arrow file without reading their bodies, which Arrow's readers cannot
// do. All functions throw if the file is damaged.
#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/ipc/message.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace shoal {

struct IpcMessage {
  int64_t offset = 0;
  int64_t body_bytes = 0;
  bool is_batch = false;  // Otherwise it is the schema or a dictionary.
  int64_t rows = 0;
};

std::vector<IpcMessage> ListStreamMessages(arrow::io::RandomAccessFile& file);
// The record batches of the file form, whose footer Arrow's reader has verified.
std::vector<IpcMessage> ListFooterBatches(arrow::io::RandomAccessFile& file);

// If the message is a batch, only the buffers of `fields` are read.
std::unique_ptr<arrow::ipc::Message> ReadIpcMessage(arrow::io::RandomAccessFile& file,
                                                    const IpcMessage& message,
                                                    const std::shared_ptr<arrow::Schema>& schema,
                                                    const std::vector<int>& fields);

// The memory that those buffers of a batch take, both as stored and unpacked.
int64_t BytesOfFields(arrow::io::RandomAccessFile& file, const IpcMessage& batch,
                      const std::shared_ptr<arrow::Schema>& schema, const std::vector<int>& fields);

}  // namespace shoal
