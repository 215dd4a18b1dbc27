// The near cache.

#ifndef KVCACHE_NEAR_HPP
#define KVCACHE_NEAR_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "boundary.hpp"
#include "commands.hpp"
#include "time.hpp"

namespace kvcache {

/// Local copies of the keys of a Valkey or Redis server or cluster. It needs a library built with
/// `make FEATURES=near`. Each method is as its namesake in CacheRef, but misses and writes go to the server.
class NearCache {
public:
    explicit NearCache(const std::string &url, const std::string &config = "") {
        kvcache_near_t *opened;
        detail::check(kvcache_near_open(detail::c_str(url), detail::c_str(config), &opened));
        near_.reset(opened);
    }

    [[nodiscard]] kvcache_near_t *native_handle() const noexcept { return near_.get(); }

    [[nodiscard]] std::optional<std::string> get(std::string_view key) const {
        const auto read = [&](auto... out) { return kvcache_near_get(near_.get(), key.data(), key.size(), out...); };
        return detail::read_string(read).second;
    }

    /// The misses go to the servers in a pipeline.
    [[nodiscard]] std::vector<std::optional<std::string>> get_many(const std::vector<std::string_view> &keys) const {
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

    void set(std::string_view key, std::string_view value, Expiry expiry = forever) const {
        (void)set_if(key, value, expiry, Condition::always());
    }

    /// Returns whether the condition held on the server.
    [[nodiscard]] bool set_if(std::string_view key, std::string_view value, Expiry expiry, Condition only) const {
        return detail::is_ok(kvcache_near_set_if(near_.get(), key.data(), key.size(), value.data(), value.size(),
                                                 expiry.ms, expiry.flags | only.flags, only.expected.data(),
                                                 only.expected.size()));
    }

    /// A key that this creates gets `ttl_if_new`, in the same atomic step. Returns the sum.
    std::int64_t incr_by(std::string_view key, std::int64_t delta, Span ttl_if_new = forever) const {
        std::int64_t sum;
        detail::check(kvcache_near_incrby_ex(near_.get(), key.data(), key.size(), delta, ttl_if_new.ms, &sum));
        return sum;
    }

    bool del(std::string_view key) const {
        return detail::is_ok(kvcache_near_del(near_.get(), key.data(), key.size()));
    }

    /// Of all the server's clients, one gets the value. One of over 4 KiB takes a second round trip.
    [[nodiscard]] std::optional<std::string> get_del(std::string_view key) const {
        const auto read = [&](auto... out) { return kvcache_near_getdel(near_.get(), key.data(), key.size(), out...); };
        return detail::read_string(read, 4 << 10).second;
    }

    template <class Rep, class Period>
    Outcome expire(std::string_view key, std::chrono::duration<Rep, Period> ttl, ExpireIf only = {}) const {
        const auto status = kvcache_near_pexpire(near_.get(), key.data(), key.size(), Span(ttl).ms, bits(only));
        return Outcome(detail::check(status));
    }
    template <class Duration>
    Outcome expire(std::string_view key, std::chrono::time_point<std::chrono::system_clock, Duration> time,
                   ExpireIf only = {}) const {
        const auto status = kvcache_near_pexpireat(near_.get(), key.data(), key.size(), Expiry(time).ms, bits(only));
        return Outcome(detail::check(status));
    }
    Outcome persist(std::string_view key) const {
        return Outcome(detail::check(kvcache_near_persist(near_.get(), key.data(), key.size())));
    }

    void config_set(const std::string &name, const std::string &value) const {
        detail::check(kvcache_near_config_set(near_.get(), detail::c_str(name), detail::c_str(value)));
    }
    [[nodiscard]] std::string config_get(const std::string &name) const {
        const char *text = detail::c_str(name);
        return detail::read_text([&](auto... out) { return kvcache_near_config_get(near_.get(), text, out...); });
    }

    [[nodiscard]] std::uint64_t stat(const std::string &name) const {
        std::uint64_t value;
        detail::check(kvcache_near_stat(near_.get(), detail::c_str(name), &value));
        return value;
    }
    [[nodiscard]] std::string info() const {
        return detail::read_text([&](auto... out) { return kvcache_near_info(near_.get(), out...); }, 8 << 10);
    }
    [[nodiscard]] std::string metrics() const {
        return detail::read_text([&](auto... out) { return kvcache_near_metrics(near_.get(), out...); }, 64 << 10);
    }

private:
    static std::uint32_t bits(ExpireIf flags) { return static_cast<std::uint32_t>(flags); }

    detail::Owner<kvcache_near_t, kvcache_near_close> near_;
};

}  // namespace kvcache

#endif  // KVCACHE_NEAR_HPP
