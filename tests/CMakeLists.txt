pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

foreach(folder base model plan wire net checkpoint text scheduler ranks engine api cli fuzz faults emulator kernels e2e)
  add_subdirectory(${folder})
endforeach()
