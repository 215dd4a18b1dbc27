// Opening a cache, with its callbacks.

#ifndef KVCACHE_CACHE_HPP
#define KVCACHE_CACHE_HPP

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "commands.hpp"

namespace kvcache {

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

/// The callbacks of kvcache_options_t. Each may be empty. What one throws goes to the log.
struct Options {
    std::function<void(const Removal &)> on_removal;
    std::function<void(std::string_view)> log;
    /// These two replace the system's clocks together. While they throw, time stands still.
    std::function<std::chrono::milliseconds()> monotonic_time;
    std::function<UnixTime()> unix_time;
};

namespace detail {

/// Owns a cache, and is the context of its callbacks.
class Host {
public:
    explicit Host(Options options) : options_(std::move(options)) {}

    kvcache_t *open(const std::string &config) {
        kvcache_options_t raw{};
        raw.size = sizeof raw;
        raw.context = this;
        if (options_.on_removal) raw.on_removal = on_removal;
        if (options_.log) raw.log = log;
        if (options_.monotonic_time) raw.monotonic_ms = monotonic_ms;
        if (options_.unix_time) raw.unix_ms = unix_ms;
        check(kvcache_open_with(c_str(config), &raw, &cache_));
        return cache_;
    }

    /// Closing waits for callbacks, so one that is still running has tried to close its own cache.
    /// That cache stays open, and needs its context for good.
    static void close(Host *host) noexcept {
        kvcache_close(host->cache_);
        host->is_abandoned_ = true;
        if (host->running_ == 0) delete host;
    }

private:
    /// Runs one of the options. What it throws is logged as `failure`, unless it has words of its own.
    template <class Call>
    static Host &run(void *context, const char *failure, Call call) noexcept {
        Host &host = *static_cast<Host *>(context);
        host.running_++;
        try {
            if (!host.is_abandoned_) call(host);
        } catch (const std::exception &error) {
            if (failure) log(context, error.what());
        } catch (...) {
            if (failure) log(context, failure);
        }
        host.running_--;
        return host;
    }

    static void on_removal(void *context, kvcache_t *cache, const kvcache_removal_t *gone) noexcept {
        const Removal removal{CacheRef(cache), view(gone->key, gone->key_len), view(gone->value, gone->value_len),
                              Cause(gone->cause)};
        run(context, "the removal listener threw", [&](Host &host) { host.options_.on_removal(removal); });
    }

    /// If the log itself throws, there is nowhere left to report it.
    static void log(void *context, const char *message) noexcept {
        run(context, nullptr, [&](Host &host) {
            if (host.options_.log) host.options_.log(message);
        });
    }

    /// The library keeps the highest reading, so 0 stops its clock.
    static std::uint64_t monotonic_ms(void *context) noexcept {
        std::int64_t now = 0;
        run(context, "the clock threw", [&](Host &host) { now = host.options_.monotonic_time().count(); });
        return std::uint64_t(std::max<std::int64_t>(now, 0));
    }

    static std::int64_t unix_ms(void *context) noexcept {
        const auto read = [](Host &host) { host.unix_ms_ = host.options_.unix_time().time_since_epoch().count(); };
        return run(context, "the clock threw", read).unix_ms_;
    }

    const Options options_;
    kvcache_t *cache_ = nullptr;
    std::atomic<int> running_{0};
    std::atomic<bool> is_abandoned_{false};
    std::atomic<std::int64_t> unix_ms_{0};
};

}  // namespace detail

/// An open cache, which closes when this is destroyed. Once moved from, its methods throw.
class Cache : public CacheRef {
public:
    /// `config` is in redis.conf syntax, such as "maxmemory 1gb; maxmemory-policy allkeys-lfu".
    explicit Cache(const std::string &config = "", Options options = {})
        : CacheRef(nullptr), host_(new detail::Host(std::move(options))) {
        cache_ = host_->open(config);
    }

    Cache(Cache &&other) noexcept : CacheRef(std::exchange(other.cache_, nullptr)), host_(std::move(other.host_)) {}

    Cache &operator=(Cache &&other) noexcept {
        Cache taken(std::move(other));
        std::swap(cache_, taken.cache_);
        std::swap(host_, taken.host_);
        return *this;
    }

private:
    detail::Owner<detail::Host, detail::Host::close> host_;
};

}  // namespace kvcache

#endif  // KVCACHE_CACHE_HPP
