# The programs of tests/faults. The linker puts wrappers that can fail, and that count what is held,
# between the library and the C library. They need glibc's names and /dev/full.
if(NOT INGOT_BUILD_TESTS OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  return()
endif()

file(GLOB wrappers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tests/faults/inject/*.c)
foreach(device VULKAN OPENCL)
  if(NOT INGOT_${device})
    list(FILTER wrappers EXCLUDE REGEX ${${device}_words})
  endif()
endforeach()
add_library(fault_wrappers OBJECT ${wrappers})
target_include_directories(fault_wrappers PUBLIC tests
                           $<TARGET_PROPERTY:ingot_internal,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(fault_wrappers PRIVATE
                           $<TARGET_PROPERTY:ingot_internal,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(fault_wrappers INTERFACE ingot_internal)
target_sources(fault_wrappers INTERFACE $<TARGET_OBJECTS:fault_wrappers>
                                        ${PROJECT_SOURCE_DIR}/tests/leak_checker/support.c)
foreach(source ${wrappers})
  file(STRINGS ${source} definitions REGEX "^WRAPPER\\(")
  list(TRANSFORM definitions REPLACE "^[^,]*, ([a-z_0-9]+),.*" "LINKER:--wrap=\\1")
  target_link_options(fault_wrappers INTERFACE ${definitions})
endforeach()

enable_testing()
add_executable(test_faults tests/faults/sweep.c tests/faults/written.c tests/faults/running.c
                           tests/faults/files.c tests/faults/lending.c)
add_executable(test_flat_memory tests/faults/flat_memory.c)
foreach(name test_faults test_flat_memory)
  target_sources(${name} PRIVATE tests/faults/scene.c)
  target_link_libraries(${name} PRIVATE fault_wrappers $<TARGET_NAME_IF_EXISTS:cuda_stand_in_path>)
  if(INGOT_METAL AND INGOT_VULKAN)
    target_compile_definitions(${name} PRIVATE METAL_STAND_IN="$<TARGET_FILE:metal_stand_in>")
    add_dependencies(${name} metal_stand_in)
  endif()
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(DEFINED INGOT_TEST_GPUS AND NOT INGOT_TEST_GPUS)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT INGOT_TARGETS=cpu)
  endif()
endforeach()

if(INGOT_BUILD_CLI)
  add_executable(ingot_with_faults tests/faults/command.c
                 $<FILTER:$<TARGET_OBJECTS:ingot_cli>,EXCLUDE,leak_checker/support>)
  target_link_libraries(ingot_with_faults PRIVATE fault_wrappers
                        $<FILTER:$<TARGET_PROPERTY:ingot_cli,LINK_LIBRARIES>,EXCLUDE,^ingot_static$>)
  add_dependencies(ingot_with_faults ingot_cli)
endif()
