# The execution provider for ONNX Runtime. It needs ONNX Runtime's C headers, and links none of its
# code. The Python package gets a copy.
if(CMAKE_CROSSCOMPILING OR NOT is_top_level)
  set(ort_by_default OFF)
else()
  set(ort_by_default ON)
endif()
option(INGOT_BUILD_ORT "Build the ONNX Runtime provider, if its headers are found" ${ort_by_default})
option(INGOT_REQUIRE_ORT "Fail if the ONNX Runtime provider cannot be built" OFF)
if(NOT INGOT_BUILD_ORT)
  return()
endif()

find_path(INGOT_ORT_INCLUDE_DIR onnxruntime_ep_c_api.h
          PATHS ${PROJECT_SOURCE_DIR}/build/onnxruntime/include $ENV{CONDA_PREFIX}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
set(ort_version 0)
if(INGOT_ORT_INCLUDE_DIR)
  file(STRINGS ${INGOT_ORT_INCLUDE_DIR}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" ort_version "${line}")
endif()
if(ort_version LESS 24)
  string(CONCAT needs "needs the C headers of ONNX Runtime 1.24 or later. Install conda-forge's "
                "onnxruntime-cpp, or set INGOT_ORT_INCLUDE_DIR")
  if(INGOT_REQUIRE_ORT)
    message(FATAL_ERROR "The ONNX Runtime provider ${needs}")
  endif()
  message(STATUS "Leaving out the ONNX Runtime provider, which ${needs}")
  return()
endif()

file(GLOB ort_sources CONFIGURE_DEPENDS plugins/onnxruntime/*.c)
add_library(ingot_ort MODULE ${ort_sources})
target_include_directories(ingot_ort SYSTEM PRIVATE ${INGOT_ORT_INCLUDE_DIR})
target_compile_definitions(ingot_ort PRIVATE WITH_CUDA=$<BOOL:${INGOT_CUDA}>)
target_link_libraries(ingot_ort PRIVATE ingot_static -pthread)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # Keeps its copy of the library apart from any other in the same process.
  target_link_options(ingot_ort PRIVATE LINKER:--exclude-libs,ALL)
endif()
add_custom_command(
  TARGET ingot_ort POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/python/ingot
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:ingot_ort> ${PROJECT_BINARY_DIR}/python/ingot
  VERBATIM)

if(SKBUILD)
  install(TARGETS ingot_ort DESTINATION ingot)
elseif(INGOT_INSTALL)
  install(TARGETS ingot_ort DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
