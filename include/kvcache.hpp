// kvcache for C++17: a header-only wrapper over kvcache.h, which documents each call in full.
// MIT OR Apache-2.0. Include this file; its parts are in kvcache/, from cache.hpp and commands.hpp on.
//
// Any thread may call any method. A failure is thrown as kvcache::Error; a missing key is not a
// failure. An exception from a callback never passes through the library: it is caught, the call is
// called off, and it is thrown again to the caller.

#ifndef KVCACHE_HPP
#define KVCACHE_HPP

#ifndef __cpp_exceptions
#error "kvcache.hpp reports failures as exceptions. With -fno-exceptions, use the C API in kvcache.h."
#else

#include <string_view>

#include "kvcache/cache.hpp"
#include "kvcache/dashboard.hpp"
#include "kvcache/near.hpp"

namespace kvcache {

/// The version of the library that is running.
[[nodiscard]] inline std::string_view version() noexcept { return kvcache_version(); }

}  // namespace kvcache

#endif  // __cpp_exceptions

#endif  // KVCACHE_HPP
