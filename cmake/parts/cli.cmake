# The ingot command.
if(NOT INGOT_BUILD_CLI)
  return()
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(ingot_cli ${cli_sources})
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
target_link_libraries(ingot_cli PRIVATE ingot_static)
ingot_require(ingot_cli HEADER cJSON.h SUFFIX cjson LIBRARY cjson UNLESS INGOT_BUILD_CLI
              NOTICE "cJSON, in the command" APT libcjson-dev DNF cjson-devel BREW cjson)
ingot_require(ingot_cli HEADER stb_image.h SUFFIX stb LIBRARY stb UNLESS INGOT_BUILD_CLI
              NOTICE "stb_image, in the command" APT libstb-dev DNF stb-devel BREW stb)
target_link_libraries(ingot_cli PRIVATE m)
add_dependencies(ingot_cli ingot)

# The page that --html writes, with its style and script inside, as the bytes of an array.
foreach(part html css js)
  set(path ${PROJECT_SOURCE_DIR}/cli/page/report.${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} page_${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
string(HEX "${page}" page)
string(REGEX REPLACE ".." "0x\\0," page ${page})
file(CONFIGURE OUTPUT page/report.inc CONTENT "${page}0\n")
target_include_directories(ingot_cli PRIVATE ${PROJECT_BINARY_DIR}/page)

# metal-pack opens SPIRV-Cross at run time, so that no other command needs it.
find_path(INGOT_SPIRV_CROSS_DIR spirv_cross_c.h PATH_SUFFIXES spirv_cross)
find_library(INGOT_SPIRV_CROSS_LIBRARY spirv-cross-c-shared)
if(UNIX AND INGOT_SPIRV_CROSS_DIR AND INGOT_SPIRV_CROSS_LIBRARY)
  file(GLOB pack_sources CONFIGURE_DEPENDS cli/pack/*.c)
  target_sources(ingot_cli PRIVATE ${pack_sources})
  target_include_directories(ingot_cli PRIVATE cli)
  target_include_directories(ingot_cli SYSTEM PRIVATE ${INGOT_SPIRV_CROSS_DIR})
  target_compile_definitions(ingot_cli PRIVATE WITH_METAL_PACK
                                               SPIRV_CROSS_PATH="${INGOT_SPIRV_CROSS_LIBRARY}")
  target_link_libraries(ingot_cli PRIVATE ${CMAKE_DL_LIBS})
else()
  message(NOTICE "Leaving out metal-pack, which needs SPIRV-Cross's shared C library")
endif()

if(INGOT_INSTALL)
  install(TARGETS ingot_cli)
endif()
