# The C tests: a program for each file.
if(NOT INGOT_BUILD_TESTS)
  return()
endif()

option(INGOT_TEST_GPUS "Build the C tests that need GPU drivers too" ON)

enable_testing()
file(GLOB tests CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  file(STRINGS ${source} gpu_includes REGEX "^#include .*(gpu|failures|vulkan|opencl|metal)")
  if(gpu_includes AND NOT INGOT_TEST_GPUS)
    continue()
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ingot_internal)
  if(gpu_includes)
    target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:spirv_cross>)
  endif()
  ingot_require(${name} HEADER cmocka.h LIBRARY cmocka UNLESS INGOT_BUILD_TESTS
                APT libcmocka-dev DNF libcmocka-devel BREW cmocka)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(INGOT_BUILD_EXAMPLES)
  add_test(NAME example_fused_matmul COMMAND fused_matmul cpu)
endif()
