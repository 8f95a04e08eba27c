# A stand-in for NVIDIA's driver, for tests only. scripts/sim-gpu builds it.
cmake_minimum_required(VERSION 3.21)
project(cuda_sim LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    message(FATAL_ERROR "The stand-in driver needs GCC, whose instrumentation it answers.")
endif()

option(SIM_PORTABLE "Use neither this CPU's extensions nor the x86-64 fiber switch" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra)
# Signal handlers and thread-local state must outlive a dlclose.
add_link_options(LINKER:-z,defs LINKER:-z,nodelete)

get_filename_component(engine ${CMAKE_CURRENT_SOURCE_DIR}/../../vendor/engine ABSOLUTE)
include_directories(. ${engine}/src/backends/cuda)

# ---- The driver ----

add_library(settings OBJECT driver/settings.cpp)
add_executable(twin_for_flags driver/twin_for_flags.cpp)
target_link_libraries(twin_for_flags PRIVATE settings)

add_library(driver SHARED
    driver/api.cpp
    driver/api_copies.cpp
    driver/api_devices.cpp
    driver/api_events.cpp
    driver/api_kernels.cpp
    driver/api_memory.cpp
    driver/api_streams.cpp
    driver/control.cpp
    driver/decompress.cpp
    driver/errors.cpp
    driver/fatbin.cpp
    driver/image.cpp
    driver/machine.cpp
    driver/memory.cpp
    driver/nvml.cpp
    driver/stream.cpp
    driver/twins.cpp)
find_package(Threads REQUIRED)
target_compile_options(driver PRIVATE -Og)
target_link_libraries(driver PRIVATE settings Threads::Threads ${CMAKE_DL_LIBS})
# The driver's own speed hardly matters, and in one file with -Og it compiles much sooner.
set_target_properties(driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD ON
                                        UNITY_BUILD_BATCH_SIZE 0)
file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/libnvidia-ml.so.1 SYMBOLIC)

# ---- Twins: kernels compiled for the host ----

add_library(device OBJECT
    device/access_checks.cpp
    device/async_copies.cpp
    device/block.cpp
    device/fences.cpp
    device/fiber.cpp
    device/language_checks.cpp
    device/mma_sync.cpp
    device/requests.cpp
    device/shared_memory.cpp
    device/tensor_cores.cpp
    device/warp_exchange.cpp)
set_target_properties(device PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(device PUBLIC device/include)
target_link_libraries(device PUBLIC ${CMAKE_DL_LIBS})
# nvcc fuses multiplications into additions too.
target_compile_options(device PUBLIC -O2 -ffp-contract=fast -fno-math-errno -fno-strict-aliasing)
if(SIM_PORTABLE)
    target_compile_definitions(device PUBLIC SIM_PORTABLE_FIBERS)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    # A shadow stack would refuse the fiber switch.
    target_compile_options(device PUBLIC -march=native -fcf-protection=none)
endif()

# Only the compiler gets these, so no sanitizer's runtime is linked: device/ answers the calls.
set(instrumentation
    -fsanitize=thread,alignment,bounds -fno-sanitize-recover=alignment,bounds
    --param=tsan-instrument-func-entry-exit=0
    # A load moved ahead of its condition would be blamed on the kernel.
    -fno-tree-loop-im -fno-code-hoisting -fno-hoist-adjacent-loads
    # A vector must move as one access, as on a card, for requests to be counted.
    -fno-tree-sra -fno-ipa-sra)

function(add_twins name digest)
    foreach(variant strict fast)
        set(twin ${name}_${variant})
        add_library(${twin} MODULE kernels/${name}_twin.cpp)
        set_target_properties(${twin} PROPERTIES PREFIX "")
        target_link_libraries(${twin} PRIVATE device)
        target_compile_definitions(${twin} PRIVATE SIM_SOURCES_SYMBOL="sf_sources_${digest}")
        target_compile_options(${twin} PRIVATE
            -Wno-unknown-pragmas
            -Wno-unused-but-set-variable # GCC misses a static's use in a generic lambda.
            -Werror=frame-larger-than=65536) # A frame must stay well within a fiber's stack.
    endforeach()
    target_compile_options(${name}_strict PRIVATE ${instrumentation})
endfunction()

include(${engine}/cmake/KernelDigest.cmake)
surefoot_kernel_digest(digest)
add_twins(engine ${digest})
add_twins(turing ${digest})
# The tests build the probes' fatbin afresh each time, so a fixed name does for a digest.
add_twins(probes probes)
