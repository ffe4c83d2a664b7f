// The records of a TensorBoard event file: Event messages, each framed by its length and checksums.
#include <google/protobuf/unknown_field_set.h>

#include <bit>

#include "engine/telemetry/run_log.h"
#include "io/files/checksum.h"

namespace shoal {
namespace {

using ProtoMessage = google::protobuf::UnknownFieldSet;

// Field numbers in TensorBoard's event.proto and summary.proto.
enum EventField {
  kEventTime = 1,
  kEventStep = 2,
  kEventVersion = 3,
  kEventSummary = 5,
  kEventSession = 7
};
enum ScalarField { kScalarTag = 1, kScalarValue = 2 };
constexpr int kSummaryScalar = 1;
constexpr int kSessionStatus = 1;
constexpr int kSessionStarted = 1;

std::string LittleEndianBytes(auto value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string WithMaskedCrc(const std::string& bytes) {
  return bytes + LittleEndianBytes(uint32_t{std::rotr(Crc32c(bytes), 15) + 0xa282ead8});
}

std::string Serialized(const ProtoMessage& message) {
  std::string bytes;
  message.SerializeToString(&bytes);
  return bytes;
}

std::string FramedEvent(double time, int64_t step, EventField field, const std::string& contents) {
  ProtoMessage event;
  event.AddFixed64(kEventTime, std::bit_cast<uint64_t>(time));
  event.AddVarint(kEventStep, step);
  event.AddLengthDelimited(field, contents);
  const std::string bytes = Serialized(event);
  return WithMaskedCrc(LittleEndianBytes(uint64_t{bytes.size()})) + WithMaskedCrc(bytes);
}

}  // namespace

std::string EventFileHeader(double time, int64_t first_step) {
  ProtoMessage session;
  session.AddVarint(kSessionStatus, kSessionStarted);
  return FramedEvent(time, 0, kEventVersion, "brain.Event:2") +
         FramedEvent(time, first_step, kEventSession, Serialized(session));
}

std::string ScalarsEvent(double time, int64_t step, std::span<const TaggedScalar> scalars) {
  ProtoMessage summary;
  for (const TaggedScalar& scalar : scalars) {
    ProtoMessage value;
    value.AddLengthDelimited(kScalarTag, scalar.tag);
    value.AddFixed32(kScalarValue, std::bit_cast<uint32_t>(scalar.value));
    summary.AddLengthDelimited(kSummaryScalar, Serialized(value));
  }
  return FramedEvent(time, step, kEventSummary, Serialized(summary));
}

}  // namespace shoal
