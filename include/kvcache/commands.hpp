// Every command, and the values that commands take and return.

#ifndef KVCACHE_COMMANDS_HPP
#define KVCACHE_COMMANDS_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "boundary.hpp"
#include "loading.hpp"
#include "time.hpp"
#include "value.hpp"

namespace kvcache {

/// What has to be true of a key for a write to happen.
struct Condition {
    static constexpr Condition always() { return {0, {}}; }
    static constexpr Condition absent() { return {KVCACHE_SET_NX, {}}; }
    static constexpr Condition present() { return {KVCACHE_SET_XX, {}}; }
    static constexpr Condition equals(std::string_view value) { return {KVCACHE_SET_IFEQ, value}; }

    std::uint32_t flags;
    std::string_view expected;
};

/// What a command did to a key.
enum class Outcome { changed = KVCACHE_OK, missing = KVCACHE_NOT_FOUND, unchanged = KVCACHE_UNCHANGED };

/// One write of `set_many`.
struct Write {
    std::string_view key, value;
    Span ttl = forever;
};

class Cache;

/// Every command, on a cache that something else keeps open. Copies refer to the same cache.
class CacheRef {
public:
    explicit CacheRef(kvcache_t *cache) noexcept : cache_(cache) {}
    /// A temporary would close at once.
    CacheRef(Cache &&) = delete;

    /// For calls to the C API.
    kvcache_t *native_handle() const noexcept { return cache_; }

    /// GET, as a copy.
    [[nodiscard]] std::optional<std::string> get(std::string_view key) const {
        std::optional<std::string> copy;
        get_borrowed(key, [&](std::string_view value) { copy.emplace(value); });
        return copy;
    }

    /// GET, copied to `buf`. Returns the value's length.
    [[nodiscard]] std::optional<std::size_t> get_into(std::string_view key, void *buf, std::size_t buf_len) const {
        std::size_t len;
        return some(kvcache_get(cache_, key.data(), key.size(), buf, buf_len, &len), len);
    }

    /// GET without a copy: `visit(std::string_view)` borrows the value. Returns whether there was one.
    template <class Visit>
    bool get_borrowed(std::string_view key, Visit &&visit) const {
        detail::Callback call([&](const void *value, std::size_t len) { visit(detail::view(value, len)); });
        return call.finish(kvcache_get_borrowed(cache_, key.data(), key.size(), call.enter, &call)) == KVCACHE_OK;
    }

    /// GET without a copy, as a value that can be kept.
    [[nodiscard]] std::optional<Value> get_owned(std::string_view key) const {
        kvcache_value_t *value;
        if (!detail::is_ok(kvcache_get_owned(cache_, key.data(), key.size(), &value))) return std::nullopt;
        return Value(value);
    }

    /// GET, as a copy, that counts no hit or miss and does not count as using the key.
    [[nodiscard]] std::optional<std::string> peek(std::string_view key) const {
        const auto read = [&](auto... buffer) { return kvcache_peek(cache_, key.data(), key.size(), buffer...); };
        return detail::read_string(read).second;
    }

    /// Lends every key and value to `visit(std::string_view, std::string_view)`, and counts as `peek` does.
    template <class Visit>
    void for_each(Visit &&visit) const {
        detail::Callback call([&](const void *key, std::size_t key_len, const void *value, std::size_t len) {
            visit(detail::view(key, key_len), detail::view(value, len));
            return KVCACHE_OK;
        });
        call.finish(kvcache_for_each(cache_, call.enter, &call));
    }

    /// MGET: `visit(std::size_t position, std::optional<std::string_view>)` borrows each value in turn.
    /// `keys` is a container of strings or views.
    template <class Keys = std::initializer_list<std::string_view>, class Visit>
    void get_many(const Keys &keys, Visit &&visit) const {
        constexpr std::size_t batch_len = 64;
        kvcache_key_t batch[batch_len];
        std::size_t first = 0, count = 0;
        detail::Callback call([&](std::size_t position, const void *value, std::size_t len) {
            visit(first + position, detail::view_if_any(value, len));
        });
        for (auto key = std::begin(keys); key != std::end(keys); first += count) {
            static_assert(std::is_reference_v<decltype(*key)> || std::is_same_v<decltype(*key), std::string_view>,
                          "the keys must outlive the iteration");
            for (count = 0; count < batch_len && key != std::end(keys); ++key) {
                const std::string_view bytes = *key;
                batch[count++] = {bytes.data(), bytes.size()};
            }
            call.finish(kvcache_get_many_borrowed(cache_, batch, count, call.enter, &call));
        }
    }

    /// GET, and on a miss `load()`, which returns a Reply, or std::nullopt if there is no such thing.
    /// One caller loads while the others wait, for at most `timeout`. If it throws, they get an Error.
    template <class Load>
    std::optional<Value> get_or_load(std::string_view key, Span timeout, Load &&load) const {
        auto call = loader(load);
        kvcache_value_t *value;
        const auto status = kvcache_get_or_load(cache_, key.data(), key.size(), timeout.ms, call.enter, &call, &value);
        if (call.finish(status) != KVCACHE_OK) return std::nullopt;
        return Value(value);
    }

    /// The same, but `visit(std::string_view)` borrows the value, so a hit takes no lock.
    template <class Load, class Visit>
    bool get_or_load_borrowed(std::string_view key, Span timeout, Load &&load, Visit &&visit) const {
        auto call = loader(load);
        detail::Callback lend([&](const void *value, std::size_t len) { visit(detail::view(value, len)); });
        const auto status = kvcache_get_or_load_borrowed(cache_, key.data(), key.size(), timeout.ms, call.enter, &call,
                                                         lend.enter, &lend);
        return lend.finish(call.finish(status)) == KVCACHE_OK;
    }

    /// `get_or_load` for an event loop: it never waits. If it joins another's load, `on_end(kvcache_status_t,
    /// std::string_view)` is called when that ends, as a kvcache_loaded_fn is. It must not throw.
    template <class OnEnd>
    [[nodiscard]] Begun begin_load(std::string_view key, OnEnd on_end) const {
        auto kept = std::make_unique<OnEnd>(std::move(on_end));
        kvcache_value_t *value;
        kvcache_pending_t *load;
        const auto status = detail::check(
            kvcache_begin_load(cache_, key.data(), key.size(), detail::tell_joiner<OnEnd>, kept.get(), &value, &load));
        Begun begun{std::nullopt, std::nullopt, status == KVCACHE_JOINED};
        if (begun.has_joined) static_cast<void>(kept.release());
        if (value) begun.value.emplace(value);
        if (load) begun.load.emplace(load);
        return begun;
    }

    /// Atomic read-modify-write. `decide(std::optional<std::string_view>)` returns a Reply, or
    /// std::nullopt to leave the key alone. It runs again if the value changes meanwhile.
    template <class Decide>
    Outcome update(std::string_view key, Decide &&decide) const {
        detail::Callback call([&](const void *value, std::size_t len, kvcache_reply_t *reply) {
            return detail::answer_update(reply, decide(detail::view_if_any(value, len)));
        });
        return Outcome(call.finish(kvcache_update(cache_, key.data(), key.size(), call.enter, &call)));
    }

    /// SET.
    void set(std::string_view key, std::string_view value, Expiry expiry = forever) const {
        if (expiry.flags != 0) return void(set_if(key, value, expiry, Condition::always()));
        detail::check(kvcache_set(cache_, key.data(), key.size(), value.data(), value.size(), expiry.ms));
    }

    /// SET with NX, XX or IFEQ. Returns whether the condition held.
    [[nodiscard]] bool set_if(std::string_view key, std::string_view value, Expiry expiry, Condition only) const {
        return detail::is_ok(kvcache_set_if(cache_, key.data(), key.size(), value.data(), value.size(), expiry.ms,
                                            expiry.flags | only.flags, only.expected.data(), only.expected.size()));
    }

    /// SET with GET. Returns whether the condition held, and either way the value that the key had.
    [[nodiscard]] std::pair<bool, std::optional<std::string>> set_get(std::string_view key, std::string_view value,
                                                                      Expiry expiry = forever,
                                                                      Condition only = Condition::always()) const {
        auto [status, old] = detail::read_string([&](auto... buffer) {
            return kvcache_set_get(cache_, key.data(), key.size(), value.data(), value.size(), expiry.ms,
                                   expiry.flags | only.flags, only.expected.data(), only.expected.size(), buffer...);
        });
        return {status == KVCACHE_OK, std::move(old)};
    }

    /// SET, with a value of `len` bytes that `fill(char *, std::size_t)` writes where it will be stored.
    template <class Fill>
    void set_in_place(std::string_view key, std::size_t len, Span ttl, Fill &&fill) const {
        detail::Callback call([&](void *value, std::size_t) {
            fill(static_cast<char *>(value), len);
            return KVCACHE_OK;
        });
        call.finish(kvcache_set_in_place(cache_, key.data(), key.size(), len, ttl.ms, call.enter, &call));
    }

    /// SET for many keys. All are tried; if any fails, the last failure is thrown.
    void set_many(const std::vector<Write> &writes) const {
        std::vector<kvcache_write_t> batch;
        batch.reserve(writes.size());
        for (const auto &[key, value, ttl] : writes) {
            batch.push_back({key.data(), key.size(), value.data(), value.size(), ttl.ms, KVCACHE_OK});
        }
        detail::check(kvcache_set_many(cache_, batch.data(), batch.size()));
        for (auto write = batch.rbegin(); write != batch.rend(); ++write) detail::check(write->status);
    }

    /// APPEND. Returns the new length.
    std::size_t append(std::string_view key, std::string_view tail) const {
        return result<std::size_t>(kvcache_append, key.data(), key.size(), tail.data(), tail.size());
    }

    /// INCRBY. A key that this creates gets `ttl_if_new`. Returns the sum.
    std::int64_t incr_by(std::string_view key, std::int64_t delta, Span ttl_if_new = forever) const {
        return result<std::int64_t>(kvcache_incrby_ex, key.data(), key.size(), delta, ttl_if_new.ms);
    }

    /// DEL, EXISTS, TOUCH and RENAME. Each returns whether the key existed.
    bool del(std::string_view key) const { return detail::is_ok(kvcache_del(cache_, key.data(), key.size())); }
    [[nodiscard]] bool exists(std::string_view key) const {
        return detail::is_ok(kvcache_exists(cache_, key.data(), key.size()));
    }
    bool touch(std::string_view key) const { return detail::is_ok(kvcache_touch(cache_, key.data(), key.size())); }
    bool rename(std::string_view key, std::string_view to) const {
        return detail::is_ok(kvcache_rename(cache_, key.data(), key.size(), to.data(), to.size()));
    }

    /// Deletes every key that starts with these bytes, and cancels their loads. Returns how many there were.
    std::uint64_t del_prefix(std::string_view prefix) const {
        return result<std::uint64_t>(kvcache_del_prefix, prefix.data(), prefix.size());
    }

    /// GETDEL.
    [[nodiscard]] std::optional<std::string> get_del(std::string_view key) const {
        const auto read = [&](auto... buffer) { return kvcache_getdel(cache_, key.data(), key.size(), buffer...); };
        return detail::read_string(read).second;
    }

    /// GETEX.
    [[nodiscard]] std::optional<std::string> get_ex(std::string_view key, Expiry expiry) const {
        const auto read = [&](auto... buffer) {
            return kvcache_getex(cache_, key.data(), key.size(), expiry.ms, expiry.flags, buffer...);
        };
        return detail::read_string(read).second;
    }

    /// PEXPIRE and PEXPIREAT. A deadline that is not in the future deletes the key.
    template <class Rep, class Period>
    Outcome expire(std::string_view key, std::chrono::duration<Rep, Period> ttl, ExpireIf only = {}) const {
        return Outcome(detail::check(kvcache_pexpire(cache_, key.data(), key.size(), Span(ttl).ms, bits(only))));
    }
    template <class Duration>
    Outcome expire(std::string_view key, std::chrono::time_point<std::chrono::system_clock, Duration> time,
                   ExpireIf only = {}) const {
        return Outcome(detail::check(kvcache_pexpireat(cache_, key.data(), key.size(), Expiry(time).ms, bits(only))));
    }

    /// PERSIST.
    Outcome persist(std::string_view key) const {
        return Outcome(detail::check(kvcache_persist(cache_, key.data(), key.size())));
    }

    /// PTTL and PEXPIRETIME.
    [[nodiscard]] Ttl<std::chrono::milliseconds> ttl(std::string_view key) const {
        return as_ttl<std::chrono::milliseconds>(result<std::int64_t>(kvcache_pttl, key.data(), key.size()));
    }
    [[nodiscard]] Ttl<UnixTime> expire_time(std::string_view key) const {
        return as_ttl<UnixTime>(result<std::int64_t>(kvcache_pexpiretime, key.data(), key.size()));
    }

    /// OBJECT FREQ and OBJECT IDLETIME.
    [[nodiscard]] std::optional<std::uint32_t> frequency(std::string_view key) const {
        std::uint32_t counter;
        return some(kvcache_object_freq(cache_, key.data(), key.size(), &counter), counter);
    }
    [[nodiscard]] std::optional<std::chrono::seconds> idle_time(std::string_view key) const {
        std::uint64_t seconds;
        if (!detail::is_ok(kvcache_object_idletime(cache_, key.data(), key.size(), &seconds))) return std::nullopt;
        return std::chrono::seconds(seconds);
    }

    /// SCAN: `visit(std::string_view key)`. Start at cursor 0, and go on until the result is 0.
    template <class Visit>
    [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::string_view glob, std::size_t count,
                                     Visit &&visit) const {
        detail::Callback call([&](const void *key, std::size_t len) { visit(detail::view(key, len)); });
        const char *pattern = glob.empty() ? "" : glob.data();
        call.finish(kvcache_scan(cache_, &cursor, pattern, glob.size(), count, call.enter, &call));
        return cursor;
    }

    /// DBSIZE and FLUSHALL.
    [[nodiscard]] std::uint64_t size() const { return result<std::uint64_t>(kvcache_dbsize); }
    void flush() const { detail::check(kvcache_flush(cache_)); }

    /// Does background work for about `budget`. Returns how soon to call again.
    template <class Rep, class Period>
    std::chrono::milliseconds tick(std::chrono::duration<Rep, Period> budget) const {
        const auto us = detail::count<std::chrono::microseconds>(budget);
        return std::chrono::milliseconds(result<std::uint64_t>(kvcache_tick, us > 0 ? std::uint64_t(us) : 0));
    }

    /// CONFIG SET and CONFIG GET.
    void config_set(const std::string &name, const std::string &value) const {
        detail::check(kvcache_config_set(cache_, detail::c_str(name), detail::c_str(value)));
    }
    [[nodiscard]] std::string config_get(const std::string &name) const {
        const char *text = detail::c_str(name);
        return detail::read_text([&](auto... buffer) { return kvcache_config_get(cache_, text, buffer...); });
    }

    /// One statistic; several from one snapshot; the size classes in use; INFO.
    [[nodiscard]] std::uint64_t stat(const std::string &name) const {
        return result<std::uint64_t>(kvcache_stat, detail::c_str(name));
    }
    [[nodiscard]] std::vector<std::uint64_t> stats(const std::vector<const char *> &names) const {
        std::vector<std::uint64_t> values(names.size());
        detail::check(kvcache_stats(cache_, names.data(), values.data(), names.size()));
        return values;
    }
    [[nodiscard]] std::vector<kvcache_size_class_t> size_classes() const {
        std::vector<kvcache_size_class_t> classes(64);
        classes.resize(result<std::size_t>(kvcache_size_classes, classes.data(), classes.size()));
        return classes;
    }
    [[nodiscard]] std::string info() const {
        return detail::read_text([&](auto... buffer) { return kvcache_info(cache_, buffer...); }, 8 << 10);
    }

    /// Writes a snapshot; adds one's keys to the cache.
    void save(const std::string &path) const { detail::check(kvcache_save(cache_, detail::c_str(path))); }
    kvcache_load_report_t load(const std::string &path, std::uint64_t database = 0) const {
        const kvcache_load_options_t options{database, {}};
        return result<kvcache_load_report_t>(kvcache_load, detail::c_str(path), &options);
    }

    /// The append-only log.
    void sync_log() const { detail::check(kvcache_sync_log(cache_)); }
    void rewrite_log() const { detail::check(kvcache_rewrite_log(cache_)); }
    void start_log_rewrite() const { detail::check(kvcache_start_log_rewrite(cache_)); }

    /// Feeds a replica through `send(const void *, std::size_t)`, which answers as write(2) does or
    /// throws. It ends only by an exception.
    template <class Send>
    void feed(Send &&send) const {
        detail::Callback call([&](const void *bytes, std::size_t len) { return send(bytes, len); });
        call.finish(kvcache_feed(cache_, call.enter, &call));
    }

    /// Follows a primary through `receive(void *, std::size_t)`, which answers as read(2) does or
    /// throws. It returns after a promotion, or when a later call has taken over.
    template <class Receive>
    void follow(Receive &&receive) const {
        detail::Callback call([&](void *buf, std::size_t len) { return receive(buf, len); });
        call.finish(kvcache_follow(cache_, call.enter, &call));
    }

    /// Makes a replica a primary.
    void promote() const { detail::check(kvcache_promote(cache_)); }

protected:
    kvcache_t *cache_;

private:
    /// For functions whose last argument receives their result.
    template <class Result, class Function, class... Arguments>
    Result result(Function function, Arguments... arguments) const {
        Result out{};
        detail::check(function(cache_, arguments..., &out));
        return out;
    }

    template <class Result>
    static std::optional<Result> some(kvcache_status_t status, const Result &out) {
        return detail::is_ok(status) ? std::optional(out) : std::nullopt;
    }

    template <class Time>
    static Ttl<Time> as_ttl(std::int64_t ms) {
        return {ms != -2, ms < 0 ? std::nullopt : std::optional(Time(std::chrono::milliseconds(ms)))};
    }

    template <class Load>
    static auto loader(Load &load) {
        return detail::Callback([&load](const void *, std::size_t, kvcache_reply_t *reply) {
            return detail::answer_load(reply, load());
        });
    }

    static std::uint32_t bits(ExpireIf flags) { return static_cast<std::uint32_t>(flags); }
};

}  // namespace kvcache

#endif  // KVCACHE_COMMANDS_HPP
