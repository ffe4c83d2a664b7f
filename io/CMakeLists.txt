shoal_library(io
  PUBLIC shoal_kernels
  PRIVATE absl::time FastFloat::fast_float nlohmann_json::nlohmann_json Parquet::parquet_shared
          PkgConfig::archive PkgConfig::isal PkgConfig::xxhash yaml-cpp::yaml-cpp ZLIB::ZLIB)
shoal_define(store/manifest.cc SHOAL_VERSION="${PROJECT_VERSION}")
# For `omp simd`, with which a loop is vectorized at -O2.
target_compile_options(shoal_io PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)

# Not every build of xxHash can choose its vector width at run time.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h SHOAL_XXH_DISPATCH)
shoal_define(files/checksum.cc SHOAL_XXH_DISPATCH=$<BOOL:${SHOAL_XXH_DISPATCH}>)
# The readers inline xxHash, which would hide that choice from a file compiled with them.
set_source_files_properties(files/checksum.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
