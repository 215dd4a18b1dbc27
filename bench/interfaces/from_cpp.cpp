// Times reads and writes through kvcache.hpp.
#include <kvcache.hpp>

#include "workload.h"

int main(int argc, char **argv) try {
    using namespace std::chrono_literals;
    prepare(argc);
    const kvcache::Cache cache(argv[3]);
    const auto key = [](unsigned id) { return std::string_view(keys[id], KEY_LEN); };

    const auto write = [&](unsigned id) {
        cache.set(key(id), {value_of(id), VALUE_LEN}, 1h);
        return true;
    };
    const auto copy = [&](unsigned id) {
        char buffer[VALUE_LEN];
        const auto len = cache.get_into(key(id), buffer, sizeof buffer);
        return len && is_value_of(id, buffer, *len);
    };
    const auto borrow = [&](unsigned id) {
        bool is_right = false;
        cache.get_borrowed(key(id), [&](std::string_view value) { is_right = is_value_of(id, value.data(), value.size()); });
        return is_right;
    };
    for (unsigned id = 0; id < KEYS; id++) write(id);

    const std::string_view operation = argv[1];
    if (operation == "copy") {
        MEASURE(argv[2], copy(id));
    } else if (operation == "borrow") {
        MEASURE(argv[2], borrow(id));
    } else {
        require(operation == "write", "the operation is copy, borrow or write");
        MEASURE(argv[2], write(id));
    }
} catch (const kvcache::Error &error) {
    require(false, error.what());
}
