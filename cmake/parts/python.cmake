# The Python package. pip builds it into a wheel; any other build leaves it in python/ in the build
# folder, ready for PYTHONPATH, if Python's headers are there.
if(CMAKE_CROSSCOMPILING OR NOT is_top_level)
  set(python_by_default OFF)
else()
  set(python_by_default ON)
endif()
cmake_dependent_option(INGOT_BUILD_PYTHON "Build the Python package, if Python is found"
                       ${python_by_default} INGOT_ATEN OFF)
if(NOT INGOT_BUILD_PYTHON)
  return()
endif()

find_package(Python3 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  if(SKBUILD)
    ingot_note_missing(HEADER Python.h APT python3-dev DNF python3-devel BREW python)
  endif()
  message(STATUS "Leaving out the Python package, which needs the headers of Python 3.10 or later")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/ingot)
file(GLOB extension_sources CONFIGURE_DEPENDS python/src/*.c)
if(Python3_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT WIN32)
  # The stable ABI has had the buffer protocol since then, so one file serves every later Python.
  Python3_add_library(ingot_python MODULE ${extension_sources})
  set_target_properties(ingot_python PROPERTIES SUFFIX .abi3.so)
  target_compile_definitions(ingot_python PRIVATE Py_LIMITED_API=0x030b0000)
else()
  Python3_add_library(ingot_python MODULE WITH_SOABI ${extension_sources})
endif()
set_target_properties(ingot_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(ingot_python PRIVATE WITH_CUDA=$<BOOL:${INGOT_CUDA}>)
target_link_libraries(ingot_python PRIVATE ingot_static)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # Keeps its copy of the library apart from any libingot.so in the same process.
  # Outside a wheel the public calls stay visible, for the tests of calls that Python does not wrap.
  if(SKBUILD)
    target_link_options(ingot_python PRIVATE LINKER:--exclude-libs,ALL)
  else()
    target_link_options(ingot_python PRIVATE LINKER:-Bsymbolic)
  endif()
endif()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/ingot
     python/ingot/*.py python/ingot/*.pyi python/ingot/py.typed)
foreach(module ${modules})
  set(source ${PROJECT_SOURCE_DIR}/python/ingot/${module})
  add_custom_command(OUTPUT ${package}/${module} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${module} VERBATIM)
  target_sources(ingot_python PRIVATE ${package}/${module})
endforeach()

if(SKBUILD)
  install(TARGETS ingot_python DESTINATION ingot)
  install(FILES ${notices} DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  if(INGOT_BUILD_CLI AND INGOT_CJSON_SOURCE_DIR)
    install(TARGETS ingot_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  elseif(INGOT_BUILD_CLI)
    # Some systems have the command's libraries only in shared form. Those travel in the wheel.
    set_target_properties(ingot_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib/ingot-gpu)
    install(TARGETS ingot_cli
            RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES cjson stb PRE_EXCLUDE_REGEXES .
            RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR}
            LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/lib/ingot-gpu)
  endif()
endif()
