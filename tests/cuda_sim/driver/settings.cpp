#include "driver/settings.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <stdexcept>

namespace sim {
namespace {

[[noreturn]] void reject(const std::string& value, const std::string& expected) {
    throw std::invalid_argument("'" + value + "' is not " + expected);
}

std::vector<std::string> split(const std::string& list, char separator) {
    std::vector<std::string> parts(1);
    for (const char letter : list) {
        if (letter == separator) {
            parts.emplace_back();
        } else {
            parts.back() += letter;
        }
    }
    return parts;
}

template <class T>
T number(const std::string& word, T least, T most) {
    T value{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() ||
        !(value >= least && value <= most)) {
        std::ostringstream range;
        range << "a number from " << least << " to " << most;
        reject(word, range.str());
    }
    return value;
}

uint64_t ordinal(const std::string& word) { return number(word, 1, INT32_MAX); }

// 86 for "8.6".
int version(const std::string& word) {
    const auto parts = split(word, '.');
    if (parts.size() != 2) reject(word, "a version such as 8.6");
    return 10 * number(parts[0], 1, 99) + number(parts[1], 0, 9);
}

Fault parse_fault(const std::string& word) {
    static constexpr std::pair<const char*, Event> kEvents[] = {{"launch", Event::kLaunch},
                                                                {"copy", Event::kCopy},
                                                                {"alloc", Event::kAlloc},
                                                                {"sync", Event::kSync},
                                                                {"any", Event::kAny}};
    if (word == "hang") return {Event::kLaunch, 1, Fault::kHang};
    const auto parts = split(word, ':');
    for (const auto& [name, event] : kEvents) {
        if (parts.size() != 3 || parts[0] != name) continue;
        return {event, ordinal(parts[1]),
                parts[2] == "hang" ? Fault::kHang : number(parts[2], 1, 9999)};
    }
    reject(word, "hang or launch|copy|alloc|sync|any:NTH:CODE|hang");
}

void parse_corruption(const std::string& word, Faults& faults) {
    const auto parts = split(word, ':');
    if (parts.size() > 2 || (parts[0] != "nan" && parts[0] != "noise"))
        reject(word, "nan|noise[:NTH]");
    faults.corruption = parts[0] == "nan" ? Corruption::kNan : Corruption::kNoise;
    faults.clean_copies = parts.size() == 2 ? ordinal(parts[1]) - 1 : 0;
}

// Without --gpus, the lists say how many there are.
std::vector<Card> parse_cards(const std::string& gpus, const std::string& capabilities,
                              const std::string& megabytes) {
    const auto architectures = split(capabilities, ',');
    const auto sizes = split(megabytes, ',');
    const size_t count =
        gpus.empty() ? std::max(architectures.size(), sizes.size()) : number(gpus, 0, 64);
    const auto of_card = [&](const std::vector<std::string>& list, size_t card) {
        if (list.size() != 1 && list.size() != count) {
            throw std::invalid_argument("--cc and --vram-mb take one value, or one for each GPU");
        }
        return list[card % list.size()];
    };
    std::vector<Card> cards;
    for (size_t card = 0; card < count; ++card) {
        cards.push_back({version(of_card(architectures, card)),
                         static_cast<size_t>(number(of_card(sizes, card), 0.0, 1e6) * (1 << 20))});
    }
    return cards;
}

}  // namespace

Settings parse_settings(const std::string& flags) {
    Settings settings;
    std::string gpus, capabilities = "8.6", megabytes = "24576";
    std::istringstream words(flags);
    for (std::string flag; words >> flag;) {
        const auto value = [&] {
            std::string word;
            if (!(words >> word)) throw std::invalid_argument(flag + " needs a value");
            return word;
        };
        if (flag == "--gpus") {
            gpus = value();
        } else if (flag == "--cc") {
            capabilities = value();
        } else if (flag == "--vram-mb") {
            megabytes = value();
        } else if (flag == "--driver") {
            const int tenths = version(value());
            settings.driver_version = tenths / 10 * 1000 + tenths % 10 * 10;
        } else if (flag == "--name") {
            settings.card_name = value();
            std::ranges::replace(settings.card_name, '_', ' ');
        } else if (flag == "--integrated") {
            settings.is_integrated = true;
        } else if (flag == "--wddm") {
            settings.bytes_of_others = size_t{number(value(), 0U, 1'000'000U)} << 20;
        } else if (flag == "--no-nvml") {
            settings.has_nvml = false;
        } else if (flag == "--capturing") {
            settings.is_capturing = true;
        } else if (flag == "--jit-seconds") {
            settings.jit_seconds = number(value(), 0.0, 600.0);
        } else if (flag == "--stub") {
            settings.is_stub = true;
        } else if (flag == "--no-peer") {
            settings.has_peer_access = false;
        } else if (flag == "--fail") {
            settings.faults.failures.push_back(parse_fault(value()));
        } else if (flag == "--idle") {
            settings.faults.idle_kernels.push_back(value());
        } else if (flag == "--corrupt") {
            parse_corruption(value(), settings.faults);
        } else if (flag == "--stats") {
            settings.prints_stats = true;
        } else if (flag == "--fast") {
            settings.is_fast = true;
        } else if (flag == "--seed") {
            settings.seed = number(value(), 0, INT32_MAX);
        } else if (flag == "--kernels") {
            settings.kernels = value();
        } else {
            reject(flag, "a known flag");
        }
    }
    settings.cards = parse_cards(gpus, capabilities, megabytes);
    return settings;
}

}  // namespace sim
