# The library, compiled once for its shared and static forms: ingot::ingot and ingot::static.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
file(GLOB public_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} include/ingot/*.h)

# A device or a format owns the files that have one of these words in their paths. Other files ask
# for it with `#if IG_WITH_VULKAN` and the like.
set(VULKAN_words "vulkan|spirv")
set(OPENCL_words "opencl")
set(METAL_words "devices/metal|ingot/metal|runtime/[a-z_/]*metal")
# CUDA's also has the generators that need NVIDIA's instructions.
string(JOIN "|" CUDA_words cuda ptx warpgroup matmul_warps "low_bit_(matmul|schedule)"
       "kernels/attention_(fragments|masks|ring)" "(accumulator|staged)_epilogue")
set(ATEN_words "/aten[./]|ops/mps")
set(EXECUTORCH_words "formats/executorch")
set(TFLITE_words "formats/tflite")
foreach(part VULKAN OPENCL METAL CUDA ATEN EXECUTORCH TFLITE)
  list(APPEND device_switches IG_WITH_${part}=$<BOOL:${INGOT_${part}}>)
  if(NOT INGOT_${part})
    list(FILTER sources EXCLUDE REGEX ${${part}_words})
    list(FILTER public_headers EXCLUDE REGEX ${${part}_words})
  endif()
endforeach()
# Packages are compiled for Metal without the device.
list(APPEND sources src/devices/metal/profiles.c)
if(INGOT_ATEN)
  # The calls of aten.h write the same nodes as the reader of ExecuTorch.
  list(APPEND sources src/formats/executorch/nodes.c)
endif()
list(REMOVE_DUPLICATES sources)

add_library(ingot_objects OBJECT ${sources})
target_include_directories(ingot_objects PRIVATE include src)
target_compile_definitions(ingot_objects PRIVATE INGOT_BUILDING ${device_switches})
target_compile_options(ingot_objects PRIVATE -fno-math-errno)

# Builds for tests are not made small: injected faults are told apart by their backtraces.
if(NOT INGOT_BUILD_TESTS AND NOT INGOT_SANITIZE AND NOT INGOT_FUZZ)
  # Unwind tables would be an eighth of the library. No exception may pass through it, and a debugger
  # finds its frames in the debug information.
  if(CMAKE_SYSTEM_NAME MATCHES "Linux|Android")
    target_compile_options(ingot_objects PRIVATE -fno-asynchronous-unwind-tables -fno-unwind-tables
                                                 -ffunction-sections -fdata-sections -falign-functions=1
                                                 $<$<C_COMPILER_ID:GNU>:-falign-jumps=1>)
    set(trimming LINKER:--gc-sections,-Bsymbolic-functions)
  endif()
  # Only the CPU's arithmetic and the base, which hashes and copies weights, are optimised for speed.
  set(small_sources ${sources})
  list(FILTER small_sources EXCLUDE REGEX "^src/(base|cpu)/")
  list(APPEND small_sources src/cpu/patch.c src/cpu/tile_loop_build.c src/cpu/tile_loop_merge.c
       src/cpu/tile_loop_schedule.c src/cpu/tile_loop_split.c)
  # On x86 the baseline is only for processors without AVX2.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND small_sources src/cpu/isa/baseline.c src/cpu/isa/bytes_baseline.c)
  endif()
  set(level -Os)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
    set(level -Oz)
  endif()
  set_property(SOURCE ${small_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:${level}>)
endif()

ingot_require(ingot_objects HEADER xxhash.h NOTICE "xxHash, in the library and all that links it"
              APT libxxhash-dev DNF xxhash-devel BREW xxhash)
ingot_require(ingot_objects HEADER dlpack/dlpack.h APT libdlpack-dev DNF dlpack-devel BREW dlpack)
if(INGOT_VULKAN)
  ingot_require(ingot_objects HEADER vulkan/vulkan_core.h ALSO vk_video UNLESS INGOT_VULKAN
                APT libvulkan-dev DNF vulkan-headers BREW vulkan-headers)
  ingot_require(ingot_objects HEADER spirv/unified1/spirv.h UNLESS INGOT_VULKAN
                APT spirv-headers DNF spirv-headers-devel BREW spirv-headers)
endif()
if(INGOT_OPENCL)
  ingot_require(ingot_objects HEADER CL/cl.h UNLESS INGOT_OPENCL
                APT opencl-c-headers DNF opencl-headers BREW opencl-headers)
endif()

# Plain flags, so that the installed package has no dependency to find.
set(system_libraries m ${CMAKE_DL_LIBS} -pthread)

add_library(ingot SHARED $<TARGET_OBJECTS:ingot_objects>)
target_link_options(ingot PRIVATE ${trimming})
# For tests, which call the library's inner functions.
add_library(ingot_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:ingot_objects>)
target_include_directories(ingot_internal INTERFACE src
                           $<TARGET_PROPERTY:ingot_objects,INCLUDE_DIRECTORIES>)
target_compile_definitions(ingot_internal INTERFACE ${device_switches})

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND NOT CMAKE_C_FLAGS MATCHES "-flto")
  # One object in which only the public names are global, so that no other clashes with a program's.
  set_target_properties(ingot_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  set(sealed ${PROJECT_BINARY_DIR}/ingot.o)
  add_custom_command(
    OUTPUT ${sealed}
    COMMAND ${CMAKE_LINKER} -r -o ${sealed} $<TARGET_OBJECTS:ingot_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${sealed}
    DEPENDS ingot_objects $<TARGET_OBJECTS:ingot_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(ingot_static STATIC ${sealed})
else()
  add_library(ingot_static STATIC $<TARGET_OBJECTS:ingot_objects>)
endif()
set_target_properties(ingot_static PROPERTIES OUTPUT_NAME ingot EXPORT_NAME static
                                              LINKER_LANGUAGE C)

foreach(library ingot ingot_static ingot_internal)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  if(INGOT_SANITIZE)
    target_sources(${library}
                   INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tests/leak_checker/support.c>)
  endif()
endforeach()
add_library(ingot::ingot ALIAS ingot)
add_library(ingot::static ALIAS ingot_static)
