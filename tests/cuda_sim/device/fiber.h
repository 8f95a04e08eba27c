// A stack that can be left and resumed. ucontext makes a system call for each switch, and a token
// takes millions, so x86-64 has its own.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(SIM_PORTABLE_FIBERS)

extern "C" void sim_switch_stacks(void** save, void* resume);

namespace sim {

class Fiber {
public:
    // `entry` must never return. The stack's end is aligned to 16 bytes.
    void prepare(char* stack, size_t bytes, void (*entry)()) {
        auto** top = reinterpret_cast<void**>(stack + bytes);
        top[-1] = nullptr;  // Where debuggers stop unwinding.
        top[-2] = reinterpret_cast<void*>(entry);
        stack_pointer_ = top - 2 - kSavedRegisters;
    }

    void switch_to(Fiber& next) { sim_switch_stacks(&stack_pointer_, next.stack_pointer_); }

private:
    static constexpr int kSavedRegisters = 6;

    void* stack_pointer_ = nullptr;
};

}  // namespace sim

#else

#include <ucontext.h>

namespace sim {

class Fiber {
public:
    void prepare(char* stack, size_t bytes, void (*entry)()) {
        getcontext(&context_);
        context_.uc_stack.ss_sp = stack;
        context_.uc_stack.ss_size = bytes;
        makecontext(&context_, entry, 0);
    }

    void switch_to(Fiber& next) { swapcontext(&context_, &next.context_); }

private:
    ucontext_t context_{};
};

}  // namespace sim

#endif
