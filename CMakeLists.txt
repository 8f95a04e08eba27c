cmake_minimum_required(VERSION 3.21)
project(surefoot LANGUAGES CXX)

# llama-cpp-python's options, apart from those for CUDA, which the engine reads itself.
# Asking for a backend must never quietly give a build without it.
foreach(backend GGML_METAL LLAMA_METAL GGML_HIP GGML_VULKAN GGML_SYCL GGML_RPC)
    if(${backend})
        message(FATAL_ERROR "${backend} is on, but Surefoot has only CPU and CUDA backends. "
            "Remove it from CMAKE_ARGS.")
    endif()
endforeach()
foreach(setting
        GGML_BLAS GGML_BLAS_VENDOR LLAMA_OPENBLAS GGML_OPENMP GGML_AVX GGML_FMA GGML_CUDA_FORCE_MMQ
        LLAMA_CURL)
    if(DEFINED ${setting})
        message(STATUS "${setting}=${${setting}} has no effect on Surefoot")
    endif()
endforeach()
if(DEFINED GGML_NATIVE)
    message(STATUS "GGML_NATIVE=${GGML_NATIVE} is not needed: CPU kernels are picked at run time")
endif()

add_subdirectory(vendor/engine)
install(TARGETS surefoot
    LIBRARY DESTINATION surefoot/native
    RUNTIME DESTINATION surefoot/native)
