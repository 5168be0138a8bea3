# Installs the libraries, headers and licences, a CMake package and a pkg-config file.
if(NOT INGOT_INSTALL)
  return()
endif()

# The major version changes only with a release that breaks programs which are already linked.
set_target_properties(ingot PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ingot)
install(TARGETS ingot ingot_static EXPORT ingot INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${public_headers} include/ingot/ingot.hpp
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ingot)
install(FILES LICENSE ${notices} TYPE DOC)
install(EXPORT ingot NAMESPACE ingot:: FILE ingotConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ingotConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ingotConfigVersion.cmake DESTINATION ${package_folder})

# The file finds the others from where it lies, so `cmake --install --prefix` and moving both work.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM system_libraries PREPEND -l REGEX "^[^-]" OUTPUT_VARIABLE pc_libraries)
list(JOIN pc_libraries " " pc_libraries)
configure_file(cmake/ingot.pc.in ingot.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ingot.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
