# The fuzzers, and the test that replays what they found. scripts/fuzz.sh sets the compiler's flags.
option(INGOT_FUZZ "Build the fuzzers, with clang's libFuzzer" OFF)
if(NOT (INGOT_FUZZ OR INGOT_BUILD_TESTS) OR NOT TARGET ingot_cli
   OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  return()
endif()

function(ingot_instrument pattern)
  set(files ${sources})
  list(FILTER files INCLUDE REGEX ${pattern})
  set_property(SOURCE ${files} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()

if(INGOT_FUZZ)
  # Tracing comparisons finds a reader's magic numbers. Deeper down it only costs time.
  ingot_instrument("^src/(base|cpu|emit|kernels|kir|plan|graph/index)"
                   -fno-sanitize-coverage=trace-cmp)
  # The unrolled vector routines would take as long to compile as all the rest.
  ingot_instrument("^src/cpu/isa/" -fno-sanitize=undefined,fuzzer-no-link)
  # No fuzzer opens a GPU, or builds a graph by calls.
  ingot_instrument("^src/(builder|devices/(metal|opencl|vulkan))/" -fno-sanitize=all -O0)
endif()

# The targets, over the library and the command's readers, with a budget for each input.
file(GLOB harness CONFIGURE_DEPENDS tests/fuzz/*.c)
list(FILTER harness EXCLUDE REGEX "/replay.c$")
add_library(fuzz_harness OBJECT ${harness})
target_sources(fuzz_harness INTERFACE $<TARGET_OBJECTS:fuzz_harness>
                                      $<FILTER:$<TARGET_OBJECTS:ingot_cli>,EXCLUDE,/main\\.c>)
target_include_directories(fuzz_harness PUBLIC cli tests/fuzz
                           PRIVATE $<TARGET_PROPERTY:ingot_cli,INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzz_harness PRIVATE $<TARGET_PROPERTY:ingot_cli,COMPILE_DEFINITIONS>)
target_compile_options(fuzz_harness PUBLIC -Wno-unused-parameter
                                           $<$<BOOL:${INGOT_FUZZ}>:-fno-sanitize=fuzzer-no-link>)
get_target_property(libraries ingot_cli LINK_LIBRARIES)
list(REMOVE_ITEM libraries ingot_static)
target_link_libraries(fuzz_harness PUBLIC ingot_internal ${libraries})
target_link_options(fuzz_harness INTERFACE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=ig_cpu_prepare
                    LINKER:--wrap=ig_plan_build)

add_executable(fuzz_replay tests/fuzz/replay.c)
target_link_libraries(fuzz_replay PRIVATE fuzz_harness)

# Without libFuzzer the mutators are only compiled, so that they keep up with the library.
file(GLOB engine CONFIGURE_DEPENDS tests/fuzz/engine/*.c)
if(INGOT_FUZZ)
  add_executable(fuzz ${engine})
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz OBJECT ${engine})
endif()
target_link_libraries(fuzz PRIVATE fuzz_harness)

enable_testing()
file(GLOB folders CONFIGURE_DEPENDS tests/fuzz/findings/*)
foreach(folder ${folders})
  get_filename_component(target ${folder} NAME)
  file(GLOB findings CONFIGURE_DEPENDS ${folder}/*)
  add_test(NAME fuzz_${target} COMMAND fuzz_replay ${target} ${findings}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
