// What nvcc's output for one architecture says about its kernels.
#pragma once

#include <map>
#include <set>
#include <string>

namespace sim {

struct KernelFacts {
    size_t parameter_bytes = 0;
    size_t most_threads = 0;  // From __launch_bounds__. Zero for none.
    size_t registers = 0;     // Zero in PTX, which has not been given any yet.
};

struct Image {
    std::map<std::string, KernelFacts> kernels;
    std::set<std::string> variables;
    int toolkit_major = 0;  // Of a cubin.
};

Image read_cubin(const std::string& bytes);
Image read_ptx(const std::string& source);

}  // namespace sim
