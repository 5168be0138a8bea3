# NOTICES: the licences of other projects' code that ends up in our binaries. Each is copied from
# the header that the build uses, so it is the right one for that version on any system.

set(notices ${PROJECT_BINARY_DIR}/NOTICES)
file(WRITE ${notices} "Ingot's binaries hold code from these projects, under these licences.\n")

# Appends the comment of `header` that grants a BSD or an MIT licence.
function(ingot_add_notice title header)
  file(READ ${header} text)
  string(REGEX MATCH "Redistribution and use in|Permission is hereby granted" grant "${text}")
  if(NOT grant)
    message(WARNING "${header} holds no licence. Before you distribute this build, add to "
                    "NOTICES that of ${title}.")
    return()
  endif()
  string(FIND "${text}" "${grant}" middle)
  string(SUBSTRING "${text}" 0 ${middle} before)
  string(FIND "${before}" "/*" start REVERSE)
  math(EXPR start "${start} + 2")
  string(SUBSTRING "${text}" ${start} -1 text)
  string(FIND "${text}" "*/" length)
  string(SUBSTRING "${text}" 0 ${length} comment)
  string(REGEX REPLACE "\n \\* ?" "\n" licence "${comment}")
  file(APPEND ${notices} "\n==== ${title} ====\n${licence}")
endfunction()
