// Prints a line each for the toolkit's version and the architectures, and then the fatbin.
#include <cstdint>
#include <iostream>

#include "backends/cuda/embedded.h"

int main() {
    const auto& [fatbin, version, architectures] = sf::cuda::embedded_kernels();
    std::cout << version << '\n' << architectures << '\n';
    for (const unsigned char byte : fatbin) std::cout << byte;
    return reinterpret_cast<uintptr_t>(fatbin.data()) % 16 == 0 ? 0 : 1;
}
