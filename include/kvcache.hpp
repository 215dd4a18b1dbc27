// kvcache for C++17: a header-only wrapper over kvcache.h, which documents each call in full.
// MIT OR Apache-2.0.
//
// Any thread may call any method. A failure is thrown as kvcache::Error; a missing key is not a
// failure. An exception from a callback never passes through the library: it is caught, the call is
// called off, and it is thrown again to the caller.

#ifndef KVCACHE_HPP
#define KVCACHE_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kvcache.h"

namespace kvcache {

/// A call that failed. what() names the cause.
class Error : public std::runtime_error {
public:
    Error(kvcache_status_t status, const char *cause) : std::runtime_error(cause), status_(status) {}

    /// One of KVCACHE_ERR_.
    kvcache_status_t status() const noexcept { return status_; }

private:
    kvcache_status_t status_;
};

namespace detail {

[[noreturn]] inline void fail(kvcache_status_t status) { throw Error(status, kvcache_last_error()); }

inline kvcache_status_t check(kvcache_status_t status) {
    if (status < 0) fail(status);
    return status;
}

inline bool is_ok(kvcache_status_t status) { return check(status) == KVCACHE_OK; }

inline std::string_view view(const void *bytes, std::size_t len) { return {static_cast<const char *>(bytes), len}; }

inline std::optional<std::string_view> view_if_any(const void *bytes, std::size_t len) {
    return bytes ? std::optional(view(bytes, len)) : std::nullopt;
}

/// Whole units, rounded up. It saturates, short of the number that means "never".
template <class Unit, class Rep, class Period>
constexpr std::int64_t count(std::chrono::duration<Rep, Period> time) {
    constexpr double most = 9e18;
    const double units = std::chrono::duration<double, typename Unit::period>(time).count();
    if (units > -most && units < most) return std::chrono::ceil<Unit>(time).count();
    return units > 0 ? INT64_MAX - 1 : INT64_MIN;
}

/// Lets C call `body`, and keeps what it throws until the library has returned.
template <class Body>
class Callback {
public:
    explicit Callback(Body body) : body_(std::move(body)) {}

    template <class Result, class... Arguments>
    static Result enter(void *context, Arguments... arguments) noexcept {
        auto &self = *static_cast<Callback *>(context);
        try {
            if (!self.thrown_) return static_cast<Result>(self.body_(arguments...));
        } catch (...) {
            self.thrown_ = std::current_exception();
        }
        return static_cast<Result>(-1);
    }

    kvcache_status_t finish(kvcache_status_t status) const {
        if (thrown_) std::rethrow_exception(thrown_);
        return check(status);
    }

private:
    Body body_;
    std::exception_ptr thrown_;
};

/// Calls `read(buf, buf_len, &len)` until the buffer is long enough; until then such calls change nothing.
template <class Read>
std::pair<kvcache_status_t, std::optional<std::string>> read_string(Read read, std::size_t len = 256) {
    for (std::string text;;) {
        text.resize(len);
        const kvcache_status_t status = read(text.data(), text.size(), &len);
        if (status == KVCACHE_ERR_BUFFER_TOO_SMALL) continue;
        if (check(status) == KVCACHE_NOT_FOUND || len == KVCACHE_NO_VALUE) return {status, std::nullopt};
        text.resize(len);
        return {status, std::move(text)};
    }
}

template <class Read>
std::string read_text(Read read, std::size_t len = 256) {
    std::string text = read_string(read, len).second.value();
    text.pop_back();
    return text;
}

/// A NUL would silently end the text there.
inline const char *c_str(const std::string &text) {
    if (text.find('\0') != std::string::npos) throw Error(KVCACHE_ERR_INVALID_ARGUMENT, "the text contains a NUL");
    return text.c_str();
}

template <auto release>
struct Deleter {
    template <class Handle>
    void operator()(Handle *handle) const noexcept { release(handle); }
};

template <class Handle, auto release>
using Owner = std::unique_ptr<Handle, Deleter<release>>;

}  // namespace detail

/// The version of the library that is running.
inline std::string_view version() noexcept { return kvcache_version(); }

/// A time by the wall clock.
using UnixTime = std::chrono::time_point<std::chrono::system_clock, std::chrono::milliseconds>;

/// A length of time from now, or none. Any std::chrono::duration converts to it.
struct Span {
    constexpr Span() = default;
    template <class Rep, class Period>
    constexpr Span(std::chrono::duration<Rep, Period> time) : ms(detail::count<std::chrono::milliseconds>(time)) {}

    std::int64_t ms = KVCACHE_NO_TTL;
};

/// No TTL, or no timeout.
inline constexpr Span forever;

/// When a key expires: after a duration, at a time of std::chrono::system_clock, `forever` or `keep_ttl`.
struct Expiry {
    constexpr Expiry(Span ttl = forever) : ms(ttl.ms) {}
    template <class Rep, class Period>
    constexpr Expiry(std::chrono::duration<Rep, Period> ttl) : Expiry(Span(ttl)) {}
    template <class Duration>
    constexpr Expiry(std::chrono::time_point<std::chrono::system_clock, Duration> time)
        : Expiry(Span(time.time_since_epoch()).ms, KVCACHE_TIME_UNIX) {}
    constexpr Expiry(std::int64_t time_ms, std::uint32_t time_flags) : ms(time_ms), flags(time_flags) {}

    std::int64_t ms;
    std::uint32_t flags = 0;
};

/// The key expires when it would have anyway.
inline constexpr Expiry keep_ttl{KVCACHE_NO_TTL, KVCACHE_TIME_KEEP};

/// What has to be true of a key for a write to happen.
struct Condition {
    static constexpr Condition always() { return {0, {}}; }
    static constexpr Condition absent() { return {KVCACHE_SET_NX, {}}; }
    static constexpr Condition present() { return {KVCACHE_SET_XX, {}}; }
    static constexpr Condition equals(std::string_view value) { return {KVCACHE_SET_IFEQ, value}; }

    std::uint32_t flags;
    std::string_view expected;
};

/// What has to be true for a deadline to change. `xx` combines with `gt` or `lt` by `|`.
enum class ExpireIf : std::uint32_t {
    always = 0,
    nx = KVCACHE_EXPIRE_NX,
    xx = KVCACHE_EXPIRE_XX,
    gt = KVCACHE_EXPIRE_GT,
    lt = KVCACHE_EXPIRE_LT,
};

constexpr ExpireIf operator|(ExpireIf a, ExpireIf b) { return ExpireIf(std::uint32_t(a) | std::uint32_t(b)); }

/// What a command did to a key.
enum class Outcome { changed = KVCACHE_OK, missing = KVCACHE_NOT_FOUND, unchanged = KVCACHE_UNCHANGED };

/// When a key expires. `expires` is empty if the key is missing or has no TTL.
template <class Time>
struct Ttl {
    bool exists;
    std::optional<Time> expires;
};

/// A value that the caller owns, without a copy. It stays valid whatever happens to the key or the
/// cache, may move between threads, and counts towards maxmemory until it is destroyed.
class Value {
public:
    explicit Value(kvcache_value_t *owned = nullptr) noexcept : value_(owned) {}

    const char *data() const noexcept { return static_cast<const char *>(kvcache_value_data(value_.get())); }
    std::size_t size() const noexcept { return kvcache_value_len(value_.get()); }
    std::string_view view() const noexcept { return {data(), size()}; }
    operator std::string_view() const noexcept { return view(); }

private:
    detail::Owner<kvcache_value_t, kvcache_value_release> value_;
};

/// A loader's or an updater's answer.
struct Reply {
    /// Empty: the key is to have no value.
    std::optional<std::string> value;
    Expiry expiry = forever;
};

/// One write of `set_many`.
struct Write {
    std::string_view key, value;
    Span ttl = forever;
};

/// Every command, on a cache that something else keeps open. Copies refer to the same cache.
class CacheRef {
public:
    explicit CacheRef(kvcache_t *cache) noexcept : cache_(cache) {}

    /// For calls to the C API.
    kvcache_t *native_handle() const noexcept { return cache_; }

    /// GET, as a copy.
    std::optional<std::string> get(std::string_view key) const {
        std::optional<std::string> copy;
        get_borrowed(key, [&](std::string_view value) { copy.emplace(value); });
        return copy;
    }

    /// GET, copied to `buf`. Returns the value's length.
    std::optional<std::size_t> get_into(std::string_view key, void *buf, std::size_t buf_len) const {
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
    std::optional<Value> get_owned(std::string_view key) const {
        kvcache_value_t *value;
        if (!detail::is_ok(kvcache_get_owned(cache_, key.data(), key.size(), &value))) return std::nullopt;
        return Value(value);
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
    /// One caller loads while the others wait, for at most `timeout`. If it throws, a waiter loads next.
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

    /// Atomic read-modify-write. `decide(std::optional<std::string_view>)` returns a Reply, or
    /// std::nullopt to leave the key alone. It runs again if the value changes meanwhile.
    template <class Decide>
    Outcome update(std::string_view key, Decide &&decide) const {
        detail::Callback call([&](const void *value, std::size_t len, kvcache_reply_t *reply) {
            return answer(reply, decide(detail::view_if_any(value, len)), KVCACHE_UNCHANGED);
        });
        return Outcome(call.finish(kvcache_update(cache_, key.data(), key.size(), call.enter, &call)));
    }

    /// SET.
    void set(std::string_view key, std::string_view value, Expiry expiry = forever) const {
        if (expiry.flags != 0) return void(set_if(key, value, expiry, Condition::always()));
        detail::check(kvcache_set(cache_, key.data(), key.size(), value.data(), value.size(), expiry.ms));
    }

    /// SET with NX, XX or IFEQ. Returns whether the condition held.
    bool set_if(std::string_view key, std::string_view value, Expiry expiry, Condition only) const {
        return detail::is_ok(kvcache_set_if(cache_, key.data(), key.size(), value.data(), value.size(), expiry.ms,
                                            expiry.flags | only.flags, only.expected.data(), only.expected.size()));
    }

    /// SET with GET. Returns whether the condition held, and either way the value that the key had.
    std::pair<bool, std::optional<std::string>> set_get(std::string_view key, std::string_view value,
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
    bool exists(std::string_view key) const { return detail::is_ok(kvcache_exists(cache_, key.data(), key.size())); }
    bool touch(std::string_view key) const { return detail::is_ok(kvcache_touch(cache_, key.data(), key.size())); }
    bool rename(std::string_view key, std::string_view to) const {
        return detail::is_ok(kvcache_rename(cache_, key.data(), key.size(), to.data(), to.size()));
    }

    /// GETDEL.
    std::optional<std::string> get_del(std::string_view key) const {
        const auto read = [&](auto... buffer) { return kvcache_getdel(cache_, key.data(), key.size(), buffer...); };
        return detail::read_string(read).second;
    }

    /// GETEX.
    std::optional<std::string> get_ex(std::string_view key, Expiry expiry) const {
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
    Ttl<std::chrono::milliseconds> ttl(std::string_view key) const {
        return as_ttl<std::chrono::milliseconds>(result<std::int64_t>(kvcache_pttl, key.data(), key.size()));
    }
    Ttl<UnixTime> expire_time(std::string_view key) const {
        return as_ttl<UnixTime>(result<std::int64_t>(kvcache_pexpiretime, key.data(), key.size()));
    }

    /// OBJECT FREQ and OBJECT IDLETIME.
    std::optional<std::uint32_t> frequency(std::string_view key) const {
        std::uint32_t counter;
        return some(kvcache_object_freq(cache_, key.data(), key.size(), &counter), counter);
    }
    std::optional<std::chrono::seconds> idle_time(std::string_view key) const {
        std::uint64_t seconds;
        if (!detail::is_ok(kvcache_object_idletime(cache_, key.data(), key.size(), &seconds))) return std::nullopt;
        return std::chrono::seconds(seconds);
    }

    /// SCAN: `visit(std::string_view key)`. Start at cursor 0, and go on until the result is 0.
    template <class Visit>
    std::uint64_t scan(std::uint64_t cursor, std::string_view glob, std::size_t count, Visit &&visit) const {
        detail::Callback call([&](const void *key, std::size_t len) { visit(detail::view(key, len)); });
        const char *pattern = glob.empty() ? "" : glob.data();
        call.finish(kvcache_scan(cache_, &cursor, pattern, glob.size(), count, call.enter, &call));
        return cursor;
    }

    /// DBSIZE and FLUSHALL.
    std::uint64_t size() const { return result<std::uint64_t>(kvcache_dbsize); }
    void flush() const { detail::check(kvcache_flush(cache_)); }

    /// Does background work for about `budget`. Returns how soon to call again.
    std::chrono::milliseconds tick(std::chrono::microseconds budget) const {
        const auto budget_us = budget.count() > 0 ? std::uint64_t(budget.count()) : 0;
        return std::chrono::milliseconds(result<std::uint64_t>(kvcache_tick, budget_us));
    }

    /// CONFIG SET and CONFIG GET.
    void config_set(const std::string &name, const std::string &value) const {
        detail::check(kvcache_config_set(cache_, detail::c_str(name), detail::c_str(value)));
    }
    std::string config_get(const std::string &name) const {
        const char *text = detail::c_str(name);
        return detail::read_text([&](auto... buffer) { return kvcache_config_get(cache_, text, buffer...); });
    }

    /// One statistic; several from one snapshot; the size classes in use; INFO.
    std::uint64_t stat(const std::string &name) const {
        return result<std::uint64_t>(kvcache_stat, detail::c_str(name));
    }
    std::vector<std::uint64_t> stats(const std::vector<const char *> &names) const {
        std::vector<std::uint64_t> values(names.size());
        detail::check(kvcache_stats(cache_, names.data(), values.data(), names.size()));
        return values;
    }
    std::vector<kvcache_size_class_t> size_classes() const {
        std::vector<kvcache_size_class_t> classes(64);
        classes.resize(result<std::size_t>(kvcache_size_classes, classes.data(), classes.size()));
        return classes;
    }
    std::string info() const {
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
            return answer(reply, load(), KVCACHE_NOT_FOUND);
        });
    }

    static std::uint32_t bits(ExpireIf flags) { return static_cast<std::uint32_t>(flags); }

    static kvcache_status_t answer(kvcache_reply_t *to, const std::optional<Reply> &reply, kvcache_status_t declined) {
        if (!reply) return declined;
        const auto &[value, expiry] = *reply;
        if (!value) return kvcache_reply_delete(to);
        return kvcache_reply_value(to, value->data(), value->size(), expiry.ms, expiry.flags);
    }
};

/// Why an entry left the cache.
enum class Cause : std::uint32_t {
    expired = KVCACHE_CAUSE_EXPIRED,
    evicted = KVCACHE_CAUSE_EVICTED,
    replaced = KVCACHE_CAUSE_REPLACED,
    deleted = KVCACHE_CAUSE_DELETED,
    flushed = KVCACHE_CAUSE_FLUSHED,
};

/// An entry that has left the cache. It is valid until the listener returns.
struct Removal {
    CacheRef cache;
    std::string_view key, value;
    Cause cause;
};

/// The callbacks of kvcache_options_t. Each may be empty. What the listener throws goes to the log.
struct Options {
    std::function<void(const Removal &)> on_removal;
    std::function<void(std::string_view)> log;
    /// These two replace the system's clocks together, and must not throw.
    std::function<std::chrono::milliseconds()> monotonic_time;
    std::function<UnixTime()> unix_time;
};

/// An open cache, which closes when this is destroyed. Once moved from, its methods throw.
class Cache : public CacheRef {
public:
    /// `config` is redis.conf text, such as "maxmemory 1gb; maxmemory-policy allkeys-lfu".
    explicit Cache(const std::string &config = "", Options options = {})
        : CacheRef(nullptr), options_(std::make_unique<Options>(std::move(options))) {
        kvcache_options_t raw{};
        raw.size = sizeof raw;
        raw.context = options_.get();
        if (options_->on_removal) raw.on_removal = on_removal;
        if (options_->log) raw.log = log;
        if (options_->monotonic_time) raw.monotonic_ms = monotonic_ms;
        if (options_->unix_time) raw.unix_ms = unix_ms;
        detail::check(kvcache_open_with(detail::c_str(config), &raw, &cache_));
    }

    Cache(Cache &&other) noexcept
        : CacheRef(std::exchange(other.cache_, nullptr)), options_(std::move(other.options_)) {}

    Cache &operator=(Cache &&other) noexcept {
        Cache taken(std::move(other));
        std::swap(cache_, taken.cache_);
        std::swap(options_, taken.options_);
        return *this;
    }

    ~Cache() { kvcache_close(cache_); }

private:
    static Options &of(void *context) { return *static_cast<Options *>(context); }

    static void on_removal(void *context, kvcache_t *cache, const kvcache_removal_t *gone) noexcept {
        try {
            of(context).on_removal({CacheRef(cache), detail::view(gone->key, gone->key_len),
                                    detail::view(gone->value, gone->value_len), Cause(gone->cause)});
        } catch (const std::exception &error) {
            log(context, error.what());
        } catch (...) {
            log(context, "the removal listener threw");
        }
    }

    static void log(void *context, const char *message) noexcept {
        try {
            if (of(context).log) of(context).log(message);
        } catch (...) {
            // There is nowhere left to report it.
        }
    }

    static std::uint64_t monotonic_ms(void *context) noexcept {
        return std::uint64_t(of(context).monotonic_time().count());
    }
    static std::int64_t unix_ms(void *context) noexcept { return of(context).unix_time().time_since_epoch().count(); }

    std::unique_ptr<Options> options_;
};

namespace detail {

inline std::vector<kvcache_t *> handles(const std::vector<CacheRef> &caches) {
    std::vector<kvcache_t *> raw;
    for (CacheRef cache : caches) raw.push_back(cache.native_handle());
    return raw;
}

template <class Render>
std::string render(Render function, const std::vector<CacheRef> &caches) {
    const auto raw = handles(caches);
    const auto read = [&](auto... buffer) { return function(raw.data(), raw.size(), buffer...); };
    return read_text(read, (raw.size() + 1) << 16);
}

}  // namespace detail

/// The texts of /metrics and /stats.json, for caches whose names differ.
inline std::string metrics(const std::vector<CacheRef> &caches) { return detail::render(kvcache_metrics, caches); }
inline std::string stats_json(const std::vector<CacheRef> &caches) {
    return detail::render(kvcache_stats_json, caches);
}

/// The dashboard without a port, for a host that has an HTTP server of its own.
class Dashboard {
public:
    struct Response {
        unsigned status;
        std::string content_type, body;
    };

    explicit Dashboard(const std::vector<CacheRef> &caches) {
        kvcache_dashboard_t *opened;
        detail::check(kvcache_dashboard_open(detail::handles(caches).data(), caches.size(), &opened));
        dashboard_.reset(opened);
    }

    /// Answers a GET of `target`: the path below where the dashboard is mounted, with its query.
    Response respond(const std::string &target) const {
        kvcache_response_t raw;
        detail::check(kvcache_dashboard_respond(dashboard_.get(), detail::c_str(target), &raw));
        const detail::Owner<kvcache_response_t, kvcache_response_free> owner(&raw);
        return {raw.status, raw.content_type, {raw.body, raw.body_len}};
    }

private:
    detail::Owner<kvcache_dashboard_t, kvcache_dashboard_close> dashboard_;
};

/// Local copies of the keys of a Valkey or Redis server or cluster. It needs a library built with
/// `make FEATURES=near`. Each method is as its namesake in CacheRef, but misses and writes go to the server.
class NearCache {
public:
    explicit NearCache(const std::string &url, const std::string &config = "") {
        kvcache_near_t *opened;
        detail::check(kvcache_near_open(detail::c_str(url), detail::c_str(config), &opened));
        near_.reset(opened);
    }

    kvcache_near_t *native_handle() const noexcept { return near_.get(); }

    std::optional<std::string> get(std::string_view key) const {
        const auto read = [&](auto... out) { return kvcache_near_get(near_.get(), key.data(), key.size(), out...); };
        return detail::read_string(read).second;
    }

    /// The misses go to the servers in a pipeline.
    std::vector<std::optional<std::string>> get_many(const std::vector<std::string_view> &keys) const {
        constexpr std::size_t room = 256;
        std::string buffers(keys.size() * room, '\0');
        std::vector<kvcache_lookup_t> lookups;
        for (auto key : keys) lookups.push_back({key.data(), key.size(), &buffers[lookups.size() * room], room, 0, 0});
        detail::check(kvcache_near_get_many(near_.get(), lookups.data(), lookups.size()));
        std::vector<std::optional<std::string>> values;
        for (const auto &[key, key_len, buf, buf_len, len, status] : lookups) {
            // A longer value has a local copy by now. A failure is asked for again, to throw its own cause.
            if (status < 0) values.push_back(get(detail::view(key, key_len)));
            else values.emplace_back(detail::view_if_any(status == KVCACHE_OK ? buf : nullptr, len));
        }
        return values;
    }

    void set(std::string_view key, std::string_view value, Span ttl = forever) const {
        detail::check(kvcache_near_set(near_.get(), key.data(), key.size(), value.data(), value.size(), ttl.ms));
    }
    bool del(std::string_view key) const {
        return detail::is_ok(kvcache_near_del(near_.get(), key.data(), key.size()));
    }

    void config_set(const std::string &name, const std::string &value) const {
        detail::check(kvcache_near_config_set(near_.get(), detail::c_str(name), detail::c_str(value)));
    }
    std::string config_get(const std::string &name) const {
        const char *text = detail::c_str(name);
        return detail::read_text([&](auto... out) { return kvcache_near_config_get(near_.get(), text, out...); });
    }

    std::uint64_t stat(const std::string &name) const {
        std::uint64_t value;
        detail::check(kvcache_near_stat(near_.get(), detail::c_str(name), &value));
        return value;
    }
    std::string info() const {
        return detail::read_text([&](auto... out) { return kvcache_near_info(near_.get(), out...); }, 8 << 10);
    }
    std::string metrics() const {
        return detail::read_text([&](auto... out) { return kvcache_near_metrics(near_.get(), out...); }, 64 << 10);
    }

private:
    detail::Owner<kvcache_near_t, kvcache_near_close> near_;
};

}  // namespace kvcache

#endif  // KVCACHE_HPP
