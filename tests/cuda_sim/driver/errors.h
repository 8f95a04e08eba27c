// How a driver call ends early. The entry point turns these into its result.
#pragma once

#include <string>

#include "common/codes.h"
#include "common/text.h"

namespace sim {

// An answer that a correct program can get.
struct Error {
    int code;
};

// A mistake of the program's, which is also printed and counted.
struct Violation {
    int code;
    std::string what;
};

inline void require(bool holds, const char* otherwise, int code = kInvalidValue) {
    if (!holds) throw Violation{code, otherwise};
}

template <class T>
T& output(T* pointer) {
    require(pointer != nullptr, "a null pointer for the result");
    return *pointer;
}

// Whether the code ruins its device until the process ends.
bool is_sticky(int code);

struct ErrorText {
    int code;
    const char* name;
    const char* meaning;
};

// Null for an unknown code.
const ErrorText* error_text(int code);

}  // namespace sim
