// libFuzzer's entry. SHOAL_FUZZ_TARGET names the format.
#include <cstdlib>

#include "tests/fuzz/data_fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const target = std::getenv("SHOAL_FUZZ_TARGET");
  shoal::FuzzDataFile(target == nullptr ? "" : target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
