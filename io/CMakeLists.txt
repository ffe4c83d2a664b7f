shoal_library(io
  PUBLIC shoal_kernels
  PRIVATE FastFloat::fast_float PkgConfig::xxhash yaml-cpp::yaml-cpp ZLIB::ZLIB)
