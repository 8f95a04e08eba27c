// A program for scripts/sim-gpu: checks its flags, and prints the twin that they need built.

#include <cstdio>
#include <stdexcept>

#include "driver/settings.h"

int main(int count, char** arguments) {
    try {
        std::puts(sim::parse_settings(count > 1 ? arguments[1] : "").twin_name().c_str());
        return 0;
    } catch (const std::invalid_argument& error) {
        std::fprintf(stderr, "sim-gpu: %s\n", error.what());
        return 2;
    }
}
