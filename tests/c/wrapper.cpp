// The C++ wrapper: that each method reaches its call, and what happens to exceptions.

#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <thread>

#include <kvcache.hpp>

#include "expect.h"

using namespace std::literals;
using kvcache::Cache, kvcache::Condition, kvcache::ExpireIf, kvcache::Outcome, kvcache::Reply;
using MaybeView = std::optional<std::string_view>;

static_assert(!std::is_copy_constructible_v<Cache> && std::is_nothrow_move_constructible_v<Cache>);
static_assert(!std::is_copy_assignable_v<Cache> && std::is_nothrow_move_assignable_v<Cache>);
static_assert(!std::is_copy_constructible_v<kvcache::Value> && std::is_nothrow_move_assignable_v<kvcache::Value>);
static_assert(std::is_convertible_v<Cache &, kvcache::CacheRef> && !std::is_convertible_v<Cache, kvcache::CacheRef>);
static_assert(kvcache::Span(1ns).ms == 1 && kvcache::Span(1.5s).ms == 1500);
static_assert(kvcache::Span(std::chrono::hours::max()).ms == INT64_MAX - 1);

namespace {

template <class Call>
kvcache_status_t failure_of(Call call) {
    try {
        call();
    } catch (const kvcache::Error &error) {
        EXPECT(*error.what());
        return error.status();
    }
    return KVCACHE_OK;
}

struct Own {};

template <class Call>
bool throws_own(Call call) {
    try {
        call();
    } catch (const Own &) {
        return true;
    }
    return false;
}

void test_values() {
    Cache cache;
    const std::string large(5000, 'x'), binary("a\0b", 3);
    char buffer[3];
    cache.set(binary, binary);
    EXPECT(cache.get(binary) == binary && !cache.get("a") && cache.get_into(binary, buffer, 3) == 3u);
    EXPECT(failure_of([&] { return cache.get_into(binary, buffer, 2); }) == KVCACHE_ERR_BUFFER_TOO_SMALL);
    cache.set({}, {});
    EXPECT(cache.get({}) == "" && cache.get_owned({})->view().empty() && !cache.get_owned("a"));

    EXPECT(cache.set_if("k", "1", 1h, Condition::absent()) && !cache.set_if("k", "2", 1h, Condition::absent()));
    EXPECT(cache.set_if("k", large, kvcache::keep_ttl, Condition::equals("1")) && cache.ttl("k").expires);
    EXPECT(cache.set_get("k", "3") == std::pair(true, std::optional(large)));
    EXPECT(cache.set_get("new", "v", 1h, Condition::present()) == std::pair(false, std::optional<std::string>()));
    EXPECT(cache.append("k", "0") == 2 && cache.incr_by("k", 12) == 42);
    EXPECT(cache.rename("k", "j") && !cache.exists("k") && cache.touch("j"));
    EXPECT(cache.get_del("j") == "42" && !cache.get_del("j") && cache.del(binary) && !cache.del(binary));
    cache.set_in_place("k", 2, 1h, [](char *value, std::size_t len) { value[len - 1] = '!'; });
    EXPECT(cache.get("k") == "\0!"sv);
}

void test_batches() {
    Cache cache;
    std::vector<std::string> keys;
    std::vector<kvcache::Write> writes;
    for (int i = 0; i < 150; i++) keys.push_back("key:" + std::to_string(i));
    for (std::size_t i = 0; i < keys.size(); i += 2) writes.push_back({keys[i], keys[i]});
    cache.set_many(writes);
    std::size_t next = 0;
    cache.get_many(keys, [&](std::size_t position, MaybeView value) {
        EXPECT(position == next++ && (position % 2 ? !value : value == keys[position]));
    });
    cache.get_many({"key:0"}, [&](std::size_t, MaybeView value) { next += value->size(); });
    EXPECT(next == 155);
    EXPECT(failure_of([&] { cache.set_many({{"bad", "v", 0s}, {"good", "v"}}); }) == KVCACHE_ERR_INVALID_TTL);

    std::set<std::string> seen;
    std::uint64_t cursor = 0;
    do cursor = cache.scan(cursor, "key:?", 10, [&](std::string_view key) { seen.emplace(key); });
    while (cursor != 0);
    EXPECT(seen.size() == 5 && cache.size() == 76);
    EXPECT(cache.stats({"keys", "writes"}) == std::vector<std::uint64_t>{76, cache.stat("writes")});
    EXPECT(cache.info().find("keyspace_hits:76") != std::string::npos && !cache.size_classes().empty());
    cache.flush();
    EXPECT(cache.size() == 0);
}

void test_time_and_callbacks() {
    auto now = 0ms;
    const kvcache::UnixTime start(1700000000s);
    std::string heard;
    kvcache::Options options;
    options.monotonic_time = [&] { return now; };
    options.unix_time = [&] { return start + now; };
    options.log = [&](std::string_view line) { heard += line; };
    options.on_removal = [&](const kvcache::Removal &gone) {
        if (gone.cause != kvcache::Cause::expired) return;
        gone.cache.set("last", gone.value);
        throw std::runtime_error("listener of " + std::string(gone.key));
    };
    Cache first("maintenance manual; maxmemory-policy allkeys-lru", options), cache;
    cache = std::move(first);
    EXPECT(failure_of([&] { return first.size(); }) == KVCACHE_ERR_NULL);

    EXPECT(!cache.ttl("k").exists && cache.expire("k", 1s) == Outcome::missing);
    cache.set("k", "v", start + 1min);
    EXPECT(cache.ttl("k").expires == 1min && cache.expire("k", 1s, ExpireIf::xx | ExpireIf::gt) == Outcome::unchanged);
    EXPECT(cache.persist("k") == Outcome::changed && cache.ttl("k").exists && !cache.ttl("k").expires);
    EXPECT(cache.expire("k", start + 2s) == Outcome::changed && cache.expire_time("k").expires == start + 2s);
    EXPECT(cache.get_ex("k", 3s) == "v" && cache.idle_time("k") == 0s);
    EXPECT(failure_of([&] { cache.set("k", "v", std::chrono::hours::max()); }) == KVCACHE_ERR_TIME_RANGE);
    now += 4s;
    EXPECT(cache.tick(std::chrono::hours::max()) > 0ms && cache.get("last") == "v" && heard == "listener of k");

    cache.config_set("maxmemory-policy", "allkeys-lfu");
    EXPECT(cache.config_get("maxmemory-policy") == "allkeys-lfu" && cache.frequency("last") && !cache.frequency("k"));
    EXPECT(failure_of([] { Cache("maxmemory lots"); }) == KVCACHE_ERR_INVALID_SETTING);
    EXPECT(failure_of([] { Cache("hz 5\0; maxmemory 1gb"s); }) == KVCACHE_ERR_INVALID_ARGUMENT);
}

void test_a_clock_that_throws_stands_still() {
    bool is_broken = false;
    std::string heard;
    kvcache::Options options;
    options.monotonic_time = [&] { return is_broken ? throw Own() : 5000ms; };
    options.unix_time = [&] { return is_broken ? throw Own() : kvcache::UnixTime(1700000000s); };
    options.log = [&](std::string_view line) { heard = line; throw Own(); };
    const Cache cache("maintenance manual", options);
    cache.set("k", "v", 1min);
    const auto deadline = cache.expire_time("k").expires;
    is_broken = true;
    EXPECT(cache.ttl("k").expires == 1min && cache.expire_time("k").expires == deadline && heard == "the clock threw");
}

// That cache stays open for good, which a leak checker accepts only of one that a static refers to.
void test_destroying_a_cache_within_its_listener() {
    std::optional<Cache> cache;
    const auto calls = std::make_shared<int>(0);
    kvcache::Options options;
    options.on_removal = [&cache, calls](const kvcache::Removal &) {
        cache.reset();
        ++*calls;
    };
    static const kvcache::CacheRef orphan = cache.emplace("maintenance manual", std::move(options));
    for (auto value : {"1", "2", "3"}) orphan.set("k", value);
    EXPECT(!cache && *calls == 1 && calls.use_count() == 2);
}

void test_assigning_to_a_reference_closes_nothing_twice() {
    Cache first, second;
    static_cast<kvcache::CacheRef &>(first) = second;
    first.set("k", "v");
    EXPECT(second.exists("k"));
}

void test_loads_and_updates() {
    std::optional<kvcache::Value> value;
    {
        Cache cache;
        EXPECT(!cache.get_or_load("k", 1s, [] { return std::nullopt; }));
        value = cache.get_or_load("k", kvcache::forever, [] { return Reply{"loaded", 1h}; });
        std::string seen;
        const auto see = [&](std::string_view bytes) { seen += bytes; };
        EXPECT(!cache.get_or_load_borrowed("j", 1s, [] { return std::nullopt; }, see));
        for (auto text : {"a", "b"}) EXPECT(cache.get_or_load_borrowed("j", 1s, [&] { return Reply{text}; }, see));
        EXPECT(seen == "aa");
        const auto shout = [](MaybeView old) { return Reply{std::string(*old) + "!", kvcache::keep_ttl}; };
        EXPECT(cache.update("k", shout) == Outcome::changed && cache.get("k") == "loaded!" && cache.ttl("k").expires);
        EXPECT(cache.update("k", [](MaybeView) { return std::nullopt; }) == Outcome::unchanged);
        EXPECT(cache.update("k", [](MaybeView) { return Reply{std::nullopt}; }) == Outcome::changed);
        EXPECT(!cache.exists("k"));
    }
    std::thread([moved = std::move(*value)] { EXPECT(moved.view() == "loaded"); }).join();
    EXPECT(value->view().empty());
}

void test_exceptions_go_round_the_library() {
    Cache cache;
    int calls = 0;
    const auto thrower = [&](auto...) -> Reply { calls++; throw Own(); };
    cache.set_many({{"a", "1"}, {"b", "2"}});
    EXPECT(throws_own([&] { cache.get_borrowed("a", thrower); }));
    EXPECT(throws_own([&] { cache.get_many({"a", "b"}, thrower); }));
    EXPECT(throws_own([&] { return cache.scan(0, "*", 100, thrower); }));
    EXPECT(throws_own([&] { cache.set_in_place("a", 1, 1h, thrower); }));
    EXPECT(throws_own([&] { cache.update("a", thrower); }));
    EXPECT(throws_own([&] { cache.get_or_load("c", 1s, thrower); }));
    EXPECT(throws_own([&] { cache.get_or_load_borrowed("c", 1s, thrower, thrower); }));
    EXPECT(throws_own([&] { cache.get_or_load_borrowed("a", 1s, thrower, thrower); }));
    EXPECT(calls == 8 && cache.get("a") == "1");

    const auto own_key = [&] { return Reply{std::string(*cache.get_or_load("c", kvcache::forever, thrower))}; };
    EXPECT(failure_of([&] { cache.get_or_load("c", 1s, own_key); }) == KVCACHE_ERR_REENTRANT);
    EXPECT(cache.get_or_load("c", 0s, [] { return Reply{"3"}; })->view() == "3");
}

void test_an_update_keeps_the_ttl() {
    Cache cache;
    cache.set("session", "1", 1h);
    cache.update("session", [](MaybeView) { return Reply{"2"}; });
    EXPECT(cache.get("session") == "2" && cache.ttl("session").expires);
    cache.update("session", [](MaybeView) { return Reply{"3", kvcache::forever}; });
    EXPECT(cache.get("session") == "3" && !cache.ttl("session").expires);
}

void test_loads_that_outlast_their_call() {
    Cache cache;
    const auto found = [] { return Reply{"found"}; };
    EXPECT(!cache.get_or_load("remembered", 1s, [] { return Reply{std::nullopt, 1h}; }));
    EXPECT(!cache.get_or_load("forgotten", 1s, [] { return Reply{std::nullopt}; }));
    EXPECT(!cache.get_or_load("remembered", 1s, found) && cache.get_or_load("forgotten", 1s, found));

    std::string heard;
    const auto hear = [&](kvcache_status_t status, std::string_view value) {
        heard += status == KVCACHE_ABANDONED ? "abandoned " : value;
    };
    {
        const auto dropped = cache.begin_load("k", hear);
        EXPECT(dropped.load && cache.begin_load("k", hear).has_joined);
    }
    auto first = cache.begin_load("k", hear);
    EXPECT(!first.value && cache.begin_load("k", hear).has_joined);
    EXPECT(first.load->complete(Reply{"old", 0s, 1h})->view() == "old" && heard == "abandoned old");
    auto refresh = cache.begin_load("k", hear);
    EXPECT(refresh.value->view() == "old" && refresh.load->fail()->view() == "old" && !cache.peek("k"));
    EXPECT(!cache.begin_load("other", hear).load->fail());

    std::string all;
    cache.for_each([&](std::string_view key, std::string_view value) { all.append(key).append(value); });
    EXPECT(all == "forgottenfound" && cache.peek("forgotten") == "found");
    EXPECT(cache.del_prefix("") == 1 && cache.size() == 0);
}

void test_files() {
    char directory[] = "/tmp/kvcache-wrapper-XXXXXX";
    EXPECT(mkdtemp(directory));
    const auto config = "appendonly yes; dir "s + directory, snapshot = directory + "/dump.rdb"s;
    {
        Cache cache(config);
        cache.set("k", "v");
        cache.rewrite_log();
        cache.start_log_rewrite();
        cache.sync_log();
        cache.save(snapshot);
    }
    EXPECT(Cache(config).get("k") == "v");
    EXPECT(Cache().load(snapshot).loaded == 1 && Cache().load(snapshot, 1).other_database == 1);
    std::filesystem::remove_all(directory);
    EXPECT(failure_of([&] { Cache().load(snapshot); }) == KVCACHE_ERR_IO);
}

void test_replica() {
    Cache primary, replica("replica yes");
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    primary.set("k", "v");
    const auto send_or_throw = [&](const void *bytes, std::size_t len) {
        const auto sent = send(ends[0], bytes, len, MSG_NOSIGNAL);
        return sent < 0 ? throw Own() : sent;
    };
    std::thread feeder([&] { EXPECT(throws_own([&] { primary.feed(send_or_throw); })); });
    std::thread follower([&] { replica.follow([&](void *buf, std::size_t len) { return read(ends[1], buf, len); }); });
    while (replica.get("k") != "v") std::this_thread::sleep_for(1ms);
    replica.promote();
    primary.set("k", "too late");
    follower.join();
    close(ends[1]);
    primary.set("k", "to nobody");
    feeder.join();
    close(ends[0]);
    EXPECT(replica.get_del("k") == "v");
}

void test_dashboard() {
    Cache a("name a"), b("name b");
    EXPECT(kvcache::metrics({a, b}).find("=\"b\"") != std::string::npos && kvcache::stats_json({a}).front() == '{');
    EXPECT(failure_of([&] { return kvcache::metrics({a, a}); }) < 0);
    const kvcache::Dashboard dashboard({a, b});
    const auto page = dashboard.respond("/");
    EXPECT(page.status == 200 && page.content_type.find("text/html") == 0 && !page.body.empty());
    EXPECT(dashboard.respond("/nothing").status == 404);
}

}  // namespace

int main() {
    EXPECT(kvcache::version() == KVCACHE_VERSION);
    test_values();
    test_batches();
    test_time_and_callbacks();
    test_a_clock_that_throws_stands_still();
    test_destroying_a_cache_within_its_listener();
    test_assigning_to_a_reference_closes_nothing_twice();
    test_loads_and_updates();
    test_exceptions_go_round_the_library();
    test_an_update_keeps_the_ttl();
    test_loads_that_outlast_their_call();
    test_files();
    test_replica();
    test_dashboard();
}
