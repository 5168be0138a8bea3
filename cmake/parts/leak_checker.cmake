# Tests that the leak checker survives a driver's thread-local storage, and still finds leaks.
if(NOT INGOT_BUILD_TESTS OR NOT INGOT_SANITIZE OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(leak_checker_driver MODULE tests/leak_checker/driver.c)
add_executable(test_leak_checker tests/leak_checker/test.c tests/leak_checker/support.c)
target_compile_definitions(test_leak_checker PRIVATE DRIVER="$<TARGET_FILE:leak_checker_driver>")
target_link_libraries(test_leak_checker PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_leak_checker leak_checker_driver)

enable_testing()
add_test(NAME leak_checker_finishes COMMAND test_leak_checker)
add_test(NAME leak_checker_finds_a_leak COMMAND test_leak_checker leak)
set_tests_properties(leak_checker_finishes leak_checker_finds_a_leak PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(leak_checker_finds_a_leak PROPERTIES PASS_REGULAR_EXPRESSION
                                                          "leaked in 1 allocation")
