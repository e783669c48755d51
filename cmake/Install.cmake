# Installs sources, not libraries; Targets.cmake says why.

include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(include_dir ndbridge/include)
  set(cmake_dir ndbridge/cmake)
  set(pkgconfig_dir ndbridge/pkgconfig)
else()
  set(include_dir include)
  set(cmake_dir share/cmake/ndbridge)
  set(pkgconfig_dir share/pkgconfig)
endif()

configure_package_config_file(cmake/ndbridgeConfig.cmake.in ndbridgeConfig.cmake
  INSTALL_DESTINATION ${cmake_dir} PATH_VARS include_dir)
write_basic_package_version_file(ndbridgeConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY bridge/ndbridge DESTINATION ${include_dir})
install(FILES cmake/Dependencies.cmake cmake/Headers.cmake cmake/Platform.cmake
              cmake/Targets.cmake
              "${PROJECT_BINARY_DIR}/ndbridgeConfig.cmake"
              "${PROJECT_BINARY_DIR}/ndbridgeConfigVersion.cmake"
        DESTINATION ${cmake_dir})

cmake_path(RELATIVE_PATH include_dir BASE_DIRECTORY ${pkgconfig_dir}
           OUTPUT_VARIABLE include_from_pkgconfig)
configure_file(cmake/ndbridge.pc.in ndbridge.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/ndbridge.pc" DESTINATION ${pkgconfig_dir})
