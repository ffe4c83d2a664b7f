shoal_library(engine
  PUBLIC shoal_io shoal_sharding nlohmann_json::nlohmann_json
  PRIVATE onnx_proto OpenMP::OpenMP_CXX PkgConfig::event PkgConfig::isal PkgConfig::prometheus
          protobuf::libprotobuf)
shoal_define(cluster/build_id.cc SHOAL_VERSION="${PROJECT_VERSION}")
