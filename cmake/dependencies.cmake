# Finds what the build needs from the system, and names all that is missing in one message.

# Takes the keywords of ingot_require.
function(ingot_note_missing)
  cmake_parse_arguments(arg "" "HEADER;APT;DNF;BREW;UNLESS;NOTICE" "" ${ARGN})
  foreach(key HEADER APT DNF BREW UNLESS)
    set_property(GLOBAL APPEND PROPERTY ingot_missing_${key} ${arg_${key}})
  endforeach()
endfunction()

# ingot_require(TARGET HEADER file [SUFFIX folder] [ALSO folders...] [LIBRARY name]
#               APT package DNF package BREW package [UNLESS option] [NOTICE title])
# ALSO lists the folders beside the header's that it includes from. UNLESS is the option that, when
# off, makes the dependency needless. NOTICE is for one whose code, and not only its declarations,
# ends up in the target.
function(ingot_require target)
  cmake_parse_arguments(arg "" "HEADER;SUFFIX;LIBRARY;APT;DNF;BREW;UNLESS;NOTICE" "ALSO" ${ARGN})
  string(MAKE_C_IDENTIFIER "INGOT_${arg_HEADER}" name)
  string(TOUPPER ${name} name)
  # Headers with no library behind them suit every platform, so a cross build takes the host's.
  if(NOT arg_LIBRARY)
    set(on_host_too CMAKE_FIND_ROOT_PATH_BOTH PATHS /usr/include /usr/local/include)
  endif()
  find_path(${name}_DIR ${arg_HEADER} PATH_SUFFIXES ${arg_SUFFIX} ${on_host_too})
  if(arg_LIBRARY)
    # Static where the system has it, so that the result can be copied to another machine.
    find_library(${name}_LIBRARY NAMES lib${arg_LIBRARY}.a ${arg_LIBRARY})
  endif()

  if(NOT ${name}_DIR OR (arg_LIBRARY AND NOT ${name}_LIBRARY))
    ingot_note_missing(${ARGN})
    return()
  endif()

  set(folder ${${name}_DIR})
  if(arg_NOTICE)
    ingot_add_notice("${arg_NOTICE}" ${folder}/${arg_HEADER})
  endif()
  if(arg_LIBRARY)
    target_link_libraries(${target} PRIVATE ${${name}_LIBRARY})
  elseif(CMAKE_CROSSCOMPILING)
    # The host's folder also holds its C library's headers, which the compiler must not see.
    string(REGEX MATCH "^[^/]+" top ${arg_HEADER})
    set(folder ${PROJECT_BINARY_DIR}/host_headers)
    foreach(entry ${top} ${arg_ALSO})
      if(EXISTS ${${name}_DIR}/${entry})
        file(COPY ${${name}_DIR}/${entry} DESTINATION ${folder})
      endif()
    endforeach()
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()

function(ingot_report_missing_dependencies)
  foreach(key HEADER APT DNF BREW UNLESS)
    get_property(${key} GLOBAL PROPERTY ingot_missing_${key})
    list(REMOVE_DUPLICATES ${key})
    if(key STREQUAL "UNLESS")
      list(TRANSFORM ${key} REPLACE ".+" "-D\\0=OFF")
    endif()
    list(JOIN ${key} " " ${key})
  endforeach()
  if(NOT HEADER)
    return()
  endif()
  if(UNLESS)
    set(UNLESS "Or leave out the parts that need them, by giving CMake: ${UNLESS}\n"
               "(through pip, in the environment variable CMAKE_ARGS)")
  endif()
  message(FATAL_ERROR "Ingot cannot be built without: ${HEADER}\n"
                      "Install them with one of:\n"
                      "  apt install ${APT}\n"
                      "  dnf install ${DNF}\n"
                      "  brew install ${BREW}\n" ${UNLESS})
endfunction()
