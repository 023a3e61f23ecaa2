# Finds the CUDA toolkit, cuBLASLt and NCCL, as PLIMSOLL_CUDA asks. Sets PLIMSOLL_HAVE_CUDA, and with it
# PLIMSOLL_CUDA_INCLUDE_DIRS and the target pl_cuda_libraries. CUDAToolkit_ROOT and NCCL_ROOT guide the search.
set(PLIMSOLL_HAVE_CUDA OFF)
string(TOUPPER "${PLIMSOLL_CUDA}" cuda_wanted)
if(NOT cuda_wanted MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "PLIMSOLL_CUDA is '${PLIMSOLL_CUDA}': set it to AUTO, ON or OFF")
elseif(cuda_wanted STREQUAL "OFF")
  return()
endif()

macro(pl_without_cuda level reason)
  if(cuda_wanted STREQUAL "ON")
    message(FATAL_ERROR "PLIMSOLL_CUDA is ON, but ${reason}")
  endif()
  message(${level} "Building the CPU worker alone: ${reason}")
  return()
endmacro()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(PLIMSOLL_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  if(NOT PLIMSOLL_NVCC)
    pl_without_cuda(STATUS "nvcc was not found. Install CUDA 12.0 or later, or set CUDAToolkit_ROOT.")
  endif()
  set(CMAKE_CUDA_COMPILER ${PLIMSOLL_NVCC} CACHE FILEPATH "The CUDA compiler")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "The GPUs to compile for; OFF for all that the toolkit allows")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  pl_without_cuda(WARNING "nvcc is version ${CMAKE_CUDA_COMPILER_VERSION}. Install CUDA 12.0 or later.")
endif()

# Each generation is translated once, which is the slow part, and then assembled for each of its cards. 89 is a
# generation of its own, since it has instructions for fp8. The driver compiles the PTX of 90 for anything newer.
# CUDA 13 cannot compile for the V100.
set(PLIMSOLL_CUDA_CARDS "")
set(PLIMSOLL_CUDA_CODE -Xfatbin=-compress-all)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(PLIMSOLL_CUDA_CARDS 75 80 86 89 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.0)
    list(PREPEND PLIMSOLL_CUDA_CARDS 70)
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND PLIMSOLL_CUDA_CARDS 100 120)
  endif()
  # Every card's code is much of a bundle. Drivers that are too old for this setting are too old for CUDA 13 too.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13.0)
    list(APPEND PLIMSOLL_CUDA_CODE --compress-mode=size)
  endif()
  foreach(card ${PLIMSOLL_CUDA_CARDS})
    set(generation ${card})
    if(card GREATER 90)
      set(generation 90)
    elseif(card GREATER 80 AND card LESS 89)
      set(generation 80)
    endif()
    list(APPEND PLIMSOLL_CUDA_CODE --generate-code=arch=compute_${generation},code=sm_${card})
  endforeach()
  list(APPEND PLIMSOLL_CUDA_CODE --generate-code=arch=compute_90,code=compute_90 -Wno-deprecated-gpu-targets)
endif()

# Python's nvidia packages, and toolkits made of them, may have only the versioned names.
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
set(cuda_roots ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}
               ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/../nccl ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/../cublas)
foreach(folder ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  list(APPEND cuda_roots ${folder}/..)
endforeach()
execute_process(COMMAND python3 -c "import sys; print(*sys.path[1:], sep=';', end='')"
  OUTPUT_VARIABLE python_folders ERROR_QUIET)
list(TRANSFORM python_folders APPEND /nvidia/nccl OUTPUT_VARIABLE python_nccl)
find_path(PLIMSOLL_CUDART_INCLUDE cuda_runtime_api.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(PLIMSOLL_CUBLASLT_INCLUDE cublasLt.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(PLIMSOLL_NCCL_INCLUDE nccl.h HINTS ${cuda_roots} PATHS ${python_nccl} PATH_SUFFIXES include)
find_library(PLIMSOLL_CUDART cudart_static HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
find_library(PLIMSOLL_CUBLASLT NAMES cublasLt libcublasLt.so.${cuda_major} NAMES_PER_DIR
  HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
find_library(PLIMSOLL_NCCL NAMES nccl libnccl.so.2 NAMES_PER_DIR
  HINTS ${cuda_roots} PATHS ${python_nccl} PATH_SUFFIXES lib64 lib)
if(NOT (PLIMSOLL_CUDART AND PLIMSOLL_CUDART_INCLUDE AND PLIMSOLL_CUBLASLT AND PLIMSOLL_CUBLASLT_INCLUDE))
  pl_without_cuda(WARNING "the toolkit lacks the static runtime or cuBLASLt. Install its development packages.")
endif()
if(NOT (PLIMSOLL_NCCL AND PLIMSOLL_NCCL_INCLUDE))
  pl_without_cuda(WARNING "NCCL was not found. Install libnccl-dev (2.14 or later), or set NCCL_ROOT.")
endif()

set(PLIMSOLL_HAVE_CUDA ON)
set(PLIMSOLL_CUDA_INCLUDE_DIRS ${PLIMSOLL_NCCL_INCLUDE} ${PLIMSOLL_CUBLASLT_INCLUDE} ${PLIMSOLL_CUDART_INCLUDE}
                               ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
list(REMOVE_DUPLICATES PLIMSOLL_CUDA_INCLUDE_DIRS)

add_library(pl_cuda_libraries INTERFACE)
target_include_directories(pl_cuda_libraries SYSTEM INTERFACE ${PLIMSOLL_CUDA_INCLUDE_DIRS})
target_link_libraries(pl_cuda_libraries INTERFACE
  ${PLIMSOLL_CUBLASLT} ${PLIMSOLL_NCCL} ${PLIMSOLL_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)

add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-Xptxas=--warn-on-spills>")
if(PLIMSOLL_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
message(STATUS "CUDA ${CMAKE_CUDA_COMPILER_VERSION} with ${PLIMSOLL_NCCL}")

include(${CMAKE_CURRENT_LIST_DIR}/cutlass.cmake)
