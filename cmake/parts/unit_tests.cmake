# The C tests: a program for each file.
if(NOT INGOT_BUILD_TESTS)
  return()
endif()

option(INGOT_TEST_GPUS "Build the C tests that need GPU drivers too" ON)

enable_testing()
file(GLOB tests CONFIGURE_DEPENDS tests/*/test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  if((name MATCHES "vulkan" AND NOT INGOT_VULKAN) OR (name MATCHES "opencl" AND NOT INGOT_OPENCL)
     OR (name MATCHES "metal" AND NOT INGOT_METAL))
    continue()
  endif()
  file(STRINGS ${source} gpu_includes REGEX "^#include .*(gpu|vulkan|opencl|metal)")
  if(gpu_includes AND NOT INGOT_TEST_GPUS)
    continue()
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ingot_internal)
  target_include_directories(${name} PRIVATE tests/helpers)
  if(gpu_includes)
    target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:spirv_cross>
                                          $<TARGET_NAME_IF_EXISTS:cuda_stand_in_path>)
  endif()
  ingot_require(${name} HEADER cmocka.h LIBRARY cmocka UNLESS INGOT_BUILD_TESTS
                APT libcmocka-dev DNF libcmocka-devel BREW cmocka)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# The Python tests run the examples, but not on another platform.
if(INGOT_BUILD_EXAMPLES AND CMAKE_CROSSCOMPILING)
  add_test(NAME fused_matmul COMMAND fused_matmul cpu)
  add_test(NAME many_threads COMMAND many_threads cpu 100)
  add_test(NAME run_model COMMAND run_model ${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx)
endif()
