// A loader's answer, and loads that are begun in one call and ended in another.

#ifndef KVCACHE_LOADING_HPP
#define KVCACHE_LOADING_HPP

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "boundary.hpp"
#include "time.hpp"
#include "value.hpp"

namespace kvcache {

/// A loader's or an updater's answer.
struct Reply {
    /// Empty: the key is to have no value. If a loader gives an expiry too, that is remembered until then.
    std::optional<std::string> value;
    /// Unless it is given, an updated key keeps its TTL, and a new one has none.
    Expiry expiry = keep_ttl;
    /// For a loader: how long after it expires the value is served while one caller refreshes it,
    /// and how long if the refresh fails.
    Span stale_while_revalidate = std::chrono::seconds(0);
    Span stale_if_error = std::chrono::seconds(0);
};

namespace detail {

inline kvcache_status_t reply_value(kvcache_reply_t *to, const std::string &value, Expiry expiry) {
    return kvcache_reply_value(to, value.data(), value.size(), expiry.ms, expiry.flags);
}

inline kvcache_status_t answer_update(kvcache_reply_t *to, const std::optional<Reply> &reply) {
    if (!reply) return KVCACHE_UNCHANGED;
    return reply->value ? reply_value(to, *reply->value, reply->expiry) : kvcache_reply_delete(to);
}

inline kvcache_status_t answer_load(kvcache_reply_t *to, const std::optional<Reply> &reply) {
    if (!reply || (!reply->value && reply->expiry.flags == keep_ttl.flags)) return KVCACHE_NOT_FOUND;
    if (!reply->value) return kvcache_reply_not_found(to, reply->expiry.ms, reply->expiry.flags);
    kvcache_reply_stale(to, reply->stale_while_revalidate.ms, reply->stale_if_error.ms);
    return reply_value(to, *reply->value, reply->expiry);
}

/// Calls the `OnEnd` that it is given, and frees it.
template <class OnEnd>
void tell_joiner(void *context, kvcache_status_t status, const void *value, std::size_t len) noexcept {
    const std::unique_ptr<OnEnd> on_end(static_cast<OnEnd *>(context));
    (*on_end)(status, view(value, len));
}

}  // namespace detail

/// The duty to load a key. Destroying it abandons the load. It may move between threads, and outlive the cache.
class PendingLoad {
public:
    explicit PendingLoad(kvcache_pending_t *owned) noexcept : load_(owned) {}

    /// Stores the answer, gives it to those who joined, and returns it. std::nullopt: there is no such thing.
    std::optional<Value> complete(const std::optional<Reply> &reply) {
        const kvcache_status_t status = detail::answer_load(kvcache_pending_reply(load_.get()), reply);
        kvcache_value_t *value;
        if (!detail::is_ok(kvcache_complete_load(load_.release(), status, &value))) return std::nullopt;
        return Value(value);
    }

    /// Tells those who joined that the load has failed. Returns the stale value, if one may stand in.
    [[nodiscard]] std::optional<Value> fail() {
        kvcache_value_t *value;
        const kvcache_status_t status = kvcache_complete_load(load_.release(), KVCACHE_ERR_CALLBACK, &value);
        if (status == KVCACHE_ERR_CALLBACK || !detail::is_ok(status)) return std::nullopt;
        return Value(value);
    }

private:
    detail::Owner<kvcache_pending_t, kvcache_abandon_load> load_;
};

/// What `begin_load` came to. With none of the three, the source has no such key.
struct [[nodiscard]] Begun {
    /// The answer. If there is a `load` too, it is stale.
    std::optional<Value> value;
    /// This caller is to load the key.
    std::optional<PendingLoad> load;
    /// Another caller is loading it, and the callback will hear how that ends.
    bool has_joined;
};

}  // namespace kvcache

#endif  // KVCACHE_LOADING_HPP
