// Just enough of a driver for the build's probe. Unlike the simulator, it can mix cards, hang at
// start-up and play the toolkit's stub. FAKE_DRIVER is "STATE VERSION CARD...".
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Machine {
    std::string state;
    int version = 0;
    std::vector<int> cards;

    Machine() {
        std::istringstream words(std::getenv("FAKE_DRIVER"));
        words >> state >> version;
        for (int card = 0; words >> card;) cards.push_back(card);
    }
} const machine;

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) {
    *version = machine.version;
    return machine.state == "stub" ? 34 : 0;
}

int cuInit(unsigned) {
    if (machine.state == "hangs") pause();
    if (machine.state == "crashes") std::raise(SIGKILL);
    return machine.cards.empty() ? 100 : 0;
}

int cuDeviceGetCount(int* count) {
    *count = static_cast<int>(machine.cards.size());
    return 0;
}

int cuDeviceGet(int* device, int index) {
    *device = index;
    return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    const int card = machine.cards.at(device);
    *value = attribute == 75 ? card / 10 : card % 10;
    return attribute == 75 || attribute == 76 ? 0 : 1;
}
}
