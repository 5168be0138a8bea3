cmake_minimum_required(VERSION 3.18)
project(ingot VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Compiles neural networks to GPU kernels, and runs them")

# Under add_subdirectory, only the library is built, and nothing is installed.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)

include(CMakeDependentOption)
option(INGOT_VULKAN "Build the Vulkan device" ON)
option(INGOT_OPENCL "Build the OpenCL device" ON)
option(INGOT_METAL "Build the Metal device" ON)
option(INGOT_CUDA "Build the CUDA device" ON)
option(INGOT_ATEN "Build PyTorch's operators" ON)
cmake_dependent_option(INGOT_EXECUTORCH "Build the reader of ExecuTorch programs" ON INGOT_ATEN OFF)
option(INGOT_TFLITE "Build the reader of TFLite models" ON)
option(INGOT_BUILD_CLI "Build the ingot command" ${is_top_level})
option(INGOT_BUILD_EXAMPLES "Build the C examples" ${is_top_level})
option(INGOT_BUILD_TESTS "Build the C tests" OFF)
option(INGOT_INSTALL "Install the libraries and headers" ${is_top_level})
option(INGOT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(INGOT_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/notices.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

# What is built on the library. No part depends on another.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

ingot_report_missing_dependencies()
