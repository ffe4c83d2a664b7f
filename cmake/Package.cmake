# The Debian package that `cpack` makes of the installed tree.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME shoal)
set(CPACK_PACKAGE_CONTACT "The Shoal authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "trainer for recommenders with large embedding tables")
string(CONCAT CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Trains DLRM and DCN-v2 models from click logs, on GPUs or a CPU. This package\n"
  "has the program, its launchers and configs, and the C++ library.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# The shared libraries are read from the program. NVIDIA's are not among them: it opens those when
# it uses a GPU.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageTools.cmake)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, python3 (>= 3.11)")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3-matplotlib)

# find_package(Shoal) needs the development packages that the build needs.
set(package_list ${PROJECT_SOURCE_DIR}/launch/install_deps.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${package_list})
file(READ ${package_list} script)
string(REGEX MATCHALL "[a-z0-9.+-]+-dev|pkg-config" development "${script}")
list(REMOVE_DUPLICATES development)
list(JOIN development ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)

include(CPack)
