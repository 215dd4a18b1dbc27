// Metrics and the dashboard, for a host that has an HTTP server of its own.

#ifndef KVCACHE_DASHBOARD_HPP
#define KVCACHE_DASHBOARD_HPP

#include <string>
#include <vector>

#include "commands.hpp"

namespace kvcache {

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
[[nodiscard]] inline std::string metrics(const std::vector<CacheRef> &caches) {
    return detail::render(kvcache_metrics, caches);
}
[[nodiscard]] inline std::string stats_json(const std::vector<CacheRef> &caches) {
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
    [[nodiscard]] Response respond(const std::string &target) const {
        kvcache_response_t raw;
        detail::check(kvcache_dashboard_respond(dashboard_.get(), detail::c_str(target), &raw));
        const detail::Owner<kvcache_response_t, kvcache_response_free> owner(&raw);
        return {raw.status, raw.content_type, {raw.body, raw.body_len}};
    }

private:
    detail::Owner<kvcache_dashboard_t, kvcache_dashboard_close> dashboard_;
};

}  // namespace kvcache

#endif  // KVCACHE_DASHBOARD_HPP
