shoal_library(launch PUBLIC shoal_engine nlohmann_json::nlohmann_json)
target_link_options(shoal_launch INTERFACE LINKER:--build-id)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

add_executable(shoal main.cc)
target_link_libraries(shoal PRIVATE shoal_launch CLI11::CLI11)
