// The C++ wrapper of the near cache, against the server whose URL is the argument.

#include <kvcache.hpp>

#include "../c/expect.h"

using namespace std::literals;

static_assert(!std::is_copy_constructible_v<kvcache::NearCache>);

int main(int, char **argv) {
    kvcache::NearCache opened(argv[1], "maxmemory 8mb");
    const auto near = std::move(opened);
    const std::string large(5000, 'x');
    near.set("kept", "for good");
    near.set("large", large, 1h);
    near.set("empty", "");
    const std::vector<std::optional<std::string>> expected{"for good", std::nullopt, large, ""};
    EXPECT(near.get_many({"kept", "missing", "large", "empty"}) == expected);
    EXPECT(near.get("large") == large && near.del("large") && !near.del("large") && !near.get("large"));

    near.config_set("maxkeys", "100");
    EXPECT(near.config_get("maxkeys") == "100" && near.stat("maxmemory") == 8 << 20);
    EXPECT(near.info().find("near_") != std::string::npos && near.metrics().find("near_") != std::string::npos);
    try {
        near.get_many({"kept", "list"});
        return 1;
    } catch (const kvcache::Error &error) {
        EXPECT(error.status() < 0);
    }
}
