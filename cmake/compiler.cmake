# Flags for every target of this project. None reaches a parent project.

if(MSVC)
  message(FATAL_ERROR "Ingot uses GNU C extensions. On Windows, build it with MinGW.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(is_top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O2 -g1)
endif()
# Assertions catch our own mistakes, and stay on in every build.
add_compile_options(-UNDEBUG)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
if(CMAKE_C_COMPILER_ID MATCHES "Clang")
  # Unlike GCC, it warns of a table's rows that leave their last fields zero.
  add_compile_options(-Wno-missing-field-initializers)
endif()
if(INGOT_WERROR)
  add_compile_options(-Werror)
endif()
if(INGOT_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

if(APPLE)
  add_compile_definitions(_DARWIN_C_SOURCE)
elseif(ANDROID)
  # Android 15 can have pages of 16 KB, and then loads nothing that is aligned to less.
  add_link_options(LINKER:-z,max-page-size=16384)
elseif(MINGW)
  # Links in the compiler's runtime and its threads, so that only Windows' own DLLs are needed.
  add_link_options(-static)
  # Spills of AVX registers fault otherwise: GCC cannot align the stack for them on Windows.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
endif()
