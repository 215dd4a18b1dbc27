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

    using kvcache::Condition, kvcache::ExpireIf, kvcache::Outcome;
    EXPECT(near.incr_by("count", 40, 1h) == 40 && near.incr_by("count", 2) == 42 && near.get("count") == "42");
    EXPECT(near.expire("count", 2h, ExpireIf::lt) == Outcome::unchanged);
    EXPECT(near.expire("count", 2h) == Outcome::changed);
    near.set("count", "0", kvcache::keep_ttl);
    EXPECT(near.persist("count") == Outcome::changed && near.persist("missing") == Outcome::missing);
    EXPECT(near.expire("count", std::chrono::system_clock::now() - 1h) == Outcome::changed && !near.get("count"));
    EXPECT(!near.set_if("once", "x", 1h, Condition::present()) && near.set_if("once", large, 1h, Condition::absent()));
    EXPECT(!near.set_if("once", "x", 1h, Condition::absent()));
    EXPECT(near.get_del("once") == large && !near.get_del("once"));

    near.config_set("maxkeys", "100");
    EXPECT(near.config_get("maxkeys") == "100" && near.stat("maxmemory") == 8 << 20);
    EXPECT(near.info().find("near_") != std::string::npos && near.metrics().find("near_") != std::string::npos);
    try {
        (void)near.get_many({"kept", "list"});
        return 1;
    } catch (const kvcache::Error &error) {
        EXPECT(error.status() < 0);
    }
}
