shoal_library(engine
  PUBLIC shoal_io shoal_sharding
  PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
