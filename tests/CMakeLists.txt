pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

foreach(folder
    common/base common/step common/model common/layout common/wire
    coordinator/util coordinator/net coordinator/text coordinator/scheduler coordinator/checkpoint coordinator/machine
    coordinator/ranks coordinator/loader coordinator/engine coordinator/api coordinator/sampling coordinator/options
    coordinator/plan coordinator/node coordinator/grammar coordinator/reply
    fuzz faults emulator kernels e2e)
  add_subdirectory(${folder})
endforeach()
