# The addon, as cmake-js builds it. binding.gyp describes the same CPU build for machines without CMake.
cmake_minimum_required(VERSION 3.18)
project(heed CXX)

option(HEED_WERROR "Treat warnings as errors" OFF)
set(HEED_BASELINE_BYTES 16 CACHE STRING "Vector size of the baseline kernels; 64 tests AVX-512's tiling on any machine")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The three math flags let loops vectorise and fuse multiply-adds. Infinities and NaN keep their meaning.
add_compile_options(-O3 -Wall -Wextra -Wno-psabi -fwrapv -fno-math-errno -fno-trapping-math -ffp-contract=fast
                    $<$<BOOL:${HEED_WERROR}>:-Werror>)
include_directories(native)

file(GLOB sources CONFIGURE_DEPENDS native/addon/*.cpp native/core/*.cpp native/cpu/*.cpp)
add_library(heed SHARED ${sources} ${CMAKE_JS_SRC})
set_target_properties(heed PROPERTIES PREFIX "" SUFFIX ".node")
target_include_directories(heed SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(heed PRIVATE NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS
                                        HEED_BUILDER="cmake-js")
find_package(Threads REQUIRED)
target_link_libraries(heed PRIVATE ${CMAKE_JS_LIB} Threads::Threads)

file(GLOB kernels CONFIGURE_DEPENDS native/cpu/kernels/*.cpp)
function(add_instruction_set name)
  add_library(${name} OBJECT ${kernels})
  target_compile_definitions(${name} PRIVATE HEED_ISA=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(heed PRIVATE ${name})
endfunction()

add_instruction_set(baseline -DHEED_VECTOR_BYTES=${HEED_BASELINE_BYTES})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_instruction_set(avx2 -mavx2 -mfma -mtune=haswell)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512)
endif()
