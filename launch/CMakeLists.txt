shoal_library(launch
  PUBLIC shoal_engine
  PRIVATE Parquet::parquet_shared PkgConfig::prometheus ZLIB::ZLIB)
target_link_options(shoal_launch INTERFACE LINKER:--build-id)

add_executable(shoal cli/main.cc)
target_link_libraries(shoal PRIVATE shoal_launch CLI11::CLI11)
