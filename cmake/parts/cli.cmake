# The ingot command.
if(NOT INGOT_BUILD_CLI)
  return()
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(ingot_cli ${cli_sources})
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
target_link_libraries(ingot_cli PRIVATE ingot_static)
ingot_require(ingot_cli HEADER cJSON.h SUFFIX cjson LIBRARY cjson UNLESS INGOT_BUILD_CLI
              APT libcjson-dev DNF cjson-devel BREW cjson)
ingot_require(ingot_cli HEADER stb_image.h SUFFIX stb LIBRARY stb UNLESS INGOT_BUILD_CLI
              APT libstb-dev DNF stb-devel BREW stb)
target_link_libraries(ingot_cli PRIVATE m)
add_dependencies(ingot_cli ingot)

if(INGOT_INSTALL)
  install(TARGETS ingot_cli)
endif()
