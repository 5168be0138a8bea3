# libMetal.so, the tests' stand-in for Apple's frameworks. It has a folder to itself, which is on
# the library path of only those tests that want it.
if(NOT INGOT_BUILD_TESTS OR NOT INGOT_METAL OR NOT INGOT_VULKAN
   OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  return()
endif()

find_program(INGOT_CLANGXX clang++ REQUIRED)
set(header ${PROJECT_SOURCE_DIR}/tests/helpers/metal/include/metal_stdlib)
set(command ${INGOT_CLANGXX} -x clcpp -cl-std=clc++2021 -cl-no-stdinc
            -Xclang -cl-ext=-all,+cl_khr_fp16,+__opencl_c_int64 -include ${header}
            -w -O0 -fPIC -c)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(APPEND command -mf16c -mfma)
endif()

# Compiled kernels are kept for as long as the command and the header stay the same.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(MD5 hash "${command}${text}")
set(cache ${PROJECT_BINARY_DIR}/metal/${hash})
file(MAKE_DIRECTORY ${cache})
list(JOIN command "\",\"" words)

file(GLOB stand_in_sources CONFIGURE_DEPENDS tests/helpers/metal/*.c)
add_library(metal_stand_in SHARED ${stand_in_sources})
set_target_properties(metal_stand_in PROPERTIES
                      OUTPUT_NAME Metal LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/metal)
target_compile_definitions(metal_stand_in PRIVATE STAND_IN_COMPILER="${words}"
                           STAND_IN_LINKER="${CMAKE_LINKER}" STAND_IN_CACHE="${cache}")
# The sanitizers cannot follow its fibers. Every method takes a selector, wanted or not.
target_compile_options(metal_stand_in PRIVATE -O2 -fno-sanitize=all -Wno-unused-parameter)
target_link_options(metal_stand_in PRIVATE -fno-sanitize=all LINKER:-z,nodelete)
target_link_libraries(metal_stand_in PRIVATE m ${CMAKE_DL_LIBS} -pthread)

# Sends kernels through SPIRV-Cross. A C test that links it also learns where the stand-in is.
add_library(spirv_cross SHARED tests/helpers/spirv_cross.c)
target_link_libraries(spirv_cross PRIVATE ingot_internal)
target_compile_definitions(spirv_cross INTERFACE METAL_STAND_IN="$<TARGET_FILE:metal_stand_in>")
add_dependencies(spirv_cross metal_stand_in)
