shoal_library(engine
  PUBLIC shoal_io shoal_sharding nlohmann_json::nlohmann_json
  PRIVATE Boost::headers onnx_proto OpenMP::OpenMP_CXX PkgConfig::prometheus
          protobuf::libprotobuf)
# Boost is slow to compile, and should not be compiled again with the neighbours of this file.
set_source_files_properties(http/http_server.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
shoal_define(cluster/build_id.cc SHOAL_VERSION="${PROJECT_VERSION}")

add_subdirectory(c_api)
