// A value that the caller owns.

#ifndef KVCACHE_VALUE_HPP
#define KVCACHE_VALUE_HPP

#include <cstddef>
#include <string_view>

#include "boundary.hpp"

namespace kvcache {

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

}  // namespace kvcache

#endif  // KVCACHE_VALUE_HPP
