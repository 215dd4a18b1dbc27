// The ways to say when a key expires.

#ifndef KVCACHE_TIME_HPP
#define KVCACHE_TIME_HPP

#include <chrono>
#include <cstdint>
#include <optional>

#include "../kvcache.h"

namespace kvcache {

namespace detail {

/// Whole units, rounded up. It saturates, short of the number that means "never".
template <class Unit, class Rep, class Period>
constexpr std::int64_t count(std::chrono::duration<Rep, Period> time) {
    constexpr double most = 9e18;
    const double units = std::chrono::duration<double, typename Unit::period>(time).count();
    if (units > -most && units < most) return std::chrono::ceil<Unit>(time).count();
    return units > 0 ? INT64_MAX - 1 : INT64_MIN;
}

}  // namespace detail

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

/// What has to be true for a deadline to change. `xx` combines with `gt` or `lt` by `|`.
enum class ExpireIf : std::uint32_t {
    always = 0,
    nx = KVCACHE_EXPIRE_NX,
    xx = KVCACHE_EXPIRE_XX,
    gt = KVCACHE_EXPIRE_GT,
    lt = KVCACHE_EXPIRE_LT,
};

constexpr ExpireIf operator|(ExpireIf a, ExpireIf b) { return ExpireIf(std::uint32_t(a) | std::uint32_t(b)); }

/// When a key expires. `expires` is empty if the key is missing or has no TTL.
template <class Time>
struct Ttl {
    bool exists;
    std::optional<Time> expires;
};

}  // namespace kvcache

#endif  // KVCACHE_TIME_HPP
