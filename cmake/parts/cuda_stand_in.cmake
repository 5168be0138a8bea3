# libcuda.so.1, the tests' stand-in for NVIDIA's driver. It has a folder to itself, which is on the
# library path of only those tests that want it.
if(NOT INGOT_BUILD_TESTS OR NOT INGOT_CUDA OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"
   OR CMAKE_CROSSCOMPILING)
  return()
endif()

file(GLOB stand_in_sources CONFIGURE_DEPENDS tests/helpers/cuda/*.c)
add_library(cuda_stand_in SHARED ${stand_in_sources} src/base/arena.c src/base/cancel.c
                                 src/base/status.c src/base/table.c src/base/type.c)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
target_include_directories(cuda_stand_in PRIVATE
                           $<TARGET_PROPERTY:ingot_objects,INCLUDE_DIRECTORIES>)
# It checks a kernel's accesses itself, and sanitizers would make it several times slower.
target_compile_options(cuda_stand_in PRIVATE -O3 -fno-sanitize=all -fno-math-errno
                       -fno-trapping-math -Wno-unused-parameter -Wno-missing-field-initializers)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(cuda_stand_in PRIVATE -mavx2 -mfma)
endif()
target_link_options(cuda_stand_in PRIVATE -fno-sanitize=all LINKER:-z,nodelete LINKER:-Bsymbolic)
target_link_libraries(cuda_stand_in PRIVATE m -pthread)

# A C test that links this learns where the stand-in is.
add_library(cuda_stand_in_path INTERFACE)
target_compile_definitions(cuda_stand_in_path INTERFACE
                           CUDA_STAND_IN="$<TARGET_FILE:cuda_stand_in>")
add_dependencies(cuda_stand_in_path cuda_stand_in)
