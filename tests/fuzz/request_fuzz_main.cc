// libFuzzer's entry.
#include "tests/fuzz/request_fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shoal::FuzzInferRequest({reinterpret_cast<const char*>(data), size});
  return 0;
}
