shoal_library(io
  PUBLIC shoal_kernels
  PRIVATE FastFloat::fast_float nlohmann_json::nlohmann_json Parquet::parquet_shared
          PkgConfig::minizip PkgConfig::xxhash PkgConfig::zstd yaml-cpp::yaml-cpp ZLIB::ZLIB)
set_source_files_properties(store/manifest_format.cc PROPERTIES
  COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

# Not every build of xxHash can choose its vector width at run time.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h SHOAL_XXH_DISPATCH)
set_source_files_properties(store/checksum.cc PROPERTIES
  COMPILE_DEFINITIONS SHOAL_XXH_DISPATCH=$<BOOL:${SHOAL_XXH_DISPATCH}>)
