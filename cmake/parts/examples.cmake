# The C examples that need only the library.
if(NOT INGOT_BUILD_EXAMPLES)
  return()
endif()

foreach(example run_model fused_matmul generate_tokens)
  add_executable(${example} examples/${example}.c)
  target_link_libraries(${example} PRIVATE ingot)
endforeach()
