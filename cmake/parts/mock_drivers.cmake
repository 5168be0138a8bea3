# Libraries that pass calls on to the real Vulkan and OpenCL loaders, and misbehave on request. They
# have a folder to themselves, which is on the library path of only those tests that want them.
if(NOT INGOT_BUILD_TESTS OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  return()
endif()

# `file` is the name under which Ingot finds the mock.
function(ingot_add_mock_driver api loader file)
  find_library(INGOT_REAL_${api}_LOADER ${loader})
  if(NOT INGOT_REAL_${api}_LOADER)
    return()
  endif()
  add_library(mock_${api} MODULE tests/helpers/mocks/${api}.c)
  set_target_properties(mock_${api} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_drivers)
  target_include_directories(mock_${api} PRIVATE
                             $<TARGET_PROPERTY:ingot_objects,INCLUDE_DIRECTORIES>)
  target_compile_definitions(mock_${api} PRIVATE REAL_LOADER="${INGOT_REAL_${api}_LOADER}")
  target_link_options(mock_${api} PRIVATE LINKER:-z,nodelete)
  target_link_libraries(mock_${api} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

if(INGOT_VULKAN)
  ingot_add_mock_driver(vulkan libvulkan.so.1 libvulkan.so.1)
endif()
if(INGOT_OPENCL)
  ingot_add_mock_driver(opencl libOpenCL.so.1 libOpenCL-pixel.so)
endif()
