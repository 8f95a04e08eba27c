// Prints the most int8 and FP32 multiply-adds that this machine does in a second, with nothing to
// load or store. The compiler's flags choose the instructions: see ceilings.py.
//
// usage: ceilings THREADS

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

namespace {

// A multiply-add takes up to 4 cycles, and a core starts up to 2 (x86-64) or 4 (Arm) in each. More
// independent sums than the product keep every unit busy, and these still fit the registers.
#if defined(__AVX512VNNI__)
constexpr int kVectorBytes = 64, kSums = 16;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kSums = 12;
#else
constexpr int kVectorBytes = 16, kSums = 20;
#endif

using Vector = float __attribute__((vector_size(kVectorBytes)));

// Assembly, so that the compiler can neither drop the work nor add to it.
struct Int8 {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    static constexpr int kMultiplyAdds = 2 * kVectorBytes;
#else
    static constexpr int kMultiplyAdds = kVectorBytes;
#endif

    static void step(Vector& sum, Vector x) {
#if defined(__AVX512VNNI__)
        asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
#elif defined(__AVXVNNI__)
        asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(x));
#elif defined(__AVX2__)
        // A real kernel must also widen its 16-bit sums now and then.
        Vector pairs;
        asm volatile("vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0" : "+x"(sum), "=&x"(pairs) : "x"(x));
#elif defined(__ARM_FEATURE_MATMUL_INT8)
        asm volatile("smmla %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(x));
#elif defined(__ARM_FEATURE_DOTPROD)
        asm volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(x));
#else
        asm volatile("smlal %0.8h, %1.8b, %1.8b\nsmlal2 %0.8h, %1.16b, %1.16b"
                     : "+w"(sum)
                     : "w"(x));
#endif
    }
};

struct Float {
    static constexpr int kMultiplyAdds = kVectorBytes / sizeof(float);

    static void step(Vector& sum, Vector x) {
#if defined(__AVX2__)
        asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(x));
#else
        asm volatile("fmla %0.4s, %1.4s, %1.4s" : "+w"(sum) : "w"(x));
#endif
    }
};

// About 20 ms: long enough to hide the threads' start, and short enough to find a quiet moment.
constexpr long kRounds = 8'000'000;
constexpr int kPasses = 8;

template <class Unit, size_t... kIndex>
void multiply(std::index_sequence<kIndex...>) {
    const Vector x = Vector{} + 0.7F;  // Zeros would draw less power, and so run at a higher clock.
    Vector sums[] = {(x + static_cast<float>(kIndex))...};
    for (long round = 0; round < kRounds; ++round) (Unit::step(sums[kIndex], x), ...);
}

// From when all the threads are running until the last one ends.
template <class Unit>
double seconds_of_pass(int threads) {
    using Clock = std::chrono::steady_clock;
    std::atomic<int> waiting = threads;
    Clock::time_point started;
    std::vector<std::thread> workers;
    for (int index = 0; index < threads; ++index) {
        workers.emplace_back([&] {
            const auto now = Clock::now();
            if (--waiting == 0) started = now;
            while (waiting > 0) std::this_thread::yield();
            multiply<Unit>(std::make_index_sequence<kSums>());
        });
    }
    for (std::thread& worker : workers) worker.join();
    return std::chrono::duration<double>(Clock::now() - started).count();
}

template <class Unit>
double best_rate(int threads) {
    double seconds = seconds_of_pass<Unit>(threads);
    for (int pass = 1; pass < kPasses; ++pass) {
        seconds = std::min(seconds, seconds_of_pass<Unit>(threads));
    }
    return static_cast<double>(kRounds) * kSums * Unit::kMultiplyAdds * threads / seconds;
}

}  // namespace

int main(int count, char** arguments) {
    const int threads = count == 2 ? std::atoi(arguments[1]) : 0;
    if (threads < 1) {
        std::fputs("usage: ceilings THREADS\n", stderr);
        return 2;
    }
    std::printf("%.0f %.0f\n", best_rate<Int8>(threads), best_rate<Float>(threads));
}
