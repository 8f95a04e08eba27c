cmake_minimum_required(VERSION 3.21)
project(surefoot LANGUAGES CXX)

# llama-cpp-python's options. Asking for a backend must never quietly give a build without it.
foreach(backend
        SUREFOOT_CUDA GGML_CUDA LLAMA_CUDA LLAMA_CUBLAS GGML_CUBLAS
        GGML_METAL LLAMA_METAL GGML_HIP GGML_VULKAN GGML_SYCL GGML_RPC)
    if(${backend})
        message(FATAL_ERROR
            "${backend} is on, but Surefoot has only a CPU backend. Remove it from CMAKE_ARGS.")
    endif()
endforeach()

add_subdirectory(vendor/engine)
install(TARGETS surefoot
    LIBRARY DESTINATION surefoot/native
    RUNTIME DESTINATION surefoot/native)
