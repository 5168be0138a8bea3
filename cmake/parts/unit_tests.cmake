# The C tests: a program for each file.
if(NOT INGOT_BUILD_TESTS)
  return()
endif()

enable_testing()
file(GLOB tests CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ingot_internal cmocka m)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
