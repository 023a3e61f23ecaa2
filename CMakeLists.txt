cmake_minimum_required(VERSION 3.25)
project(plimsoll VERSION 0.1.0 DESCRIPTION "A tensor-parallel LLM serving node" LANGUAGES C CXX)

option(PLIMSOLL_TESTS "Build the tests" ON)
option(PLIMSOLL_EMULATOR "Build the emulated GPU with the tests" ON)
option(PLIMSOLL_AVX512 "Build the CPU kernels for AVX-512, which take long to compile under sanitizers" ON)
option(PLIMSOLL_WERROR "Treat compiler warnings as errors" OFF)
set(PLIMSOLL_CUDA AUTO CACHE STRING "Build the CUDA worker: ON, OFF, or AUTO (when a toolkit is found)")
set(PLIMSOLL_SANITIZE "" CACHE STRING "Sanitizers for every target, as -fsanitize takes them")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)

foreach(folder
    common/base common/tensor common/step common/choice common/model common/layout common/wire kernels worker proto
    coordinator/util coordinator/net coordinator/text coordinator/grammar coordinator/reply
    coordinator/scheduler coordinator/sampling coordinator/checkpoint
    coordinator/machine coordinator/ranks coordinator/loader coordinator/cluster coordinator/engine coordinator/api
    coordinator/options coordinator/plan coordinator/node coordinator/cli tools/manual)
  add_subdirectory(${folder})
endforeach()

if(PLIMSOLL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/bundle.cmake)
include(cmake/package.cmake)
