# The engine's CUDA build without the engine, which would take most of the tests' time.
cmake_minimum_required(VERSION 3.21)
project(embedding LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

include(${ENGINE}/cmake/Cuda.cmake)
add_executable(print_embedded print_embedded.cpp)
target_include_directories(print_embedded PRIVATE ${ENGINE}/src)
surefoot_embed_kernels(print_embedded)
