# The examples of Ingot inside an application.
if(NOT INGOT_BUILD_EXAMPLES)
  return()
endif()

add_executable(many_threads examples/many_threads.c)
target_link_libraries(many_threads PRIVATE ingot -pthread)

# Unlike the library, this one links Vulkan's loader.
find_library(INGOT_VULKAN_LOADER NAMES vulkan vulkan-1)
if(INGOT_VULKAN AND INGOT_VULKAN_LOADER AND NOT CMAKE_CROSSCOMPILING)
  add_executable(vulkan_frame examples/vulkan_frame/main.c examples/vulkan_frame/engine.c)
  target_link_libraries(vulkan_frame PRIVATE ingot ${INGOT_VULKAN_LOADER})
  ingot_require(vulkan_frame HEADER vulkan/vulkan_core.h UNLESS INGOT_VULKAN
                APT libvulkan-dev DNF vulkan-headers BREW vulkan-headers)
endif()
