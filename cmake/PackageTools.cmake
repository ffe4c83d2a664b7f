# Read by cpack, which would otherwise make a package that lacks its dependencies.
find_program(SHLIBDEPS_EXECUTABLE dpkg-shlibdeps)
if(CPACK_GENERATOR STREQUAL "DEB" AND NOT SHLIBDEPS_EXECUTABLE)
  message(FATAL_ERROR "dpkg-shlibdeps is missing; run launch/install_deps.sh dpkg-dev file")
endif()
