// What -fsanitize=alignment,bounds calls. Its own runtime is not linked.
//
// These see the types in the source, so they know that a uint4 needs 16 bytes' alignment even where
// the host's compiler would load it as four words.

#include <cstring>

#include "common/codes.h"
#include "common/text.h"
#include "device/block.h"

namespace {

// The layouts of these two are the compiler's.
struct SourcePlace {
    const char* file;
    unsigned line;
    unsigned column;

    std::string describe() const {
        const char* slash = std::strrchr(file, '/');
        return sim::text("%s:%u", slash != nullptr ? slash + 1 : file, line);
    }
};

struct TypeMismatch {
    SourcePlace place;
    const void* type;
    unsigned char log_alignment;
};

}  // namespace

extern "C" {

void __ubsan_handle_type_mismatch_v1_abort(void* data, void* pointer) {
    const auto& mismatch = *static_cast<TypeMismatch*>(data);
    sim::fail(sim::kMisalignedAddress,
              sim::text("misaligned: %p is not a multiple of %d, at %s", pointer,
                        1 << mismatch.log_alignment, mismatch.place.describe().c_str()));
}

void __ubsan_handle_out_of_bounds_abort(void* data, void*) {
    sim::fail(sim::kIllegalAddress, "out of bounds: an index beyond its array, at " +
                                        static_cast<SourcePlace*>(data)->describe());
}
}
