// Errors, and how calls, callbacks and handles cross between C++ and C.

#ifndef KVCACHE_BOUNDARY_HPP
#define KVCACHE_BOUNDARY_HPP

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "../kvcache.h"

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

/// Lets C call `body`, and keeps what it throws until the library has returned.
template <class Body>
class Callback {
public:
    explicit Callback(Body body) : body_(std::move(body)) {}

    /// Converts to whichever C function pointer it is passed as.
    struct Entry {
        template <class Result, class... Arguments>
        using Function = Result (*)(void *, Arguments...);

        template <class Result, class... Arguments>
        constexpr operator Function<Result, Arguments...>() const noexcept {
            return run<Result, Arguments...>;
        }
    };

    /// The callback to give to C, with the address of this object as its context.
    static constexpr Entry enter{};

    kvcache_status_t finish(kvcache_status_t status) const {
        if (thrown_) std::rethrow_exception(thrown_);
        return check(status);
    }

private:
    template <class Result, class... Arguments>
    static Result run(void *context, Arguments... arguments) noexcept {
        auto &self = *static_cast<Callback *>(context);
        try {
            if (!self.thrown_) return static_cast<Result>(self.body_(arguments...));
        } catch (...) {
            self.thrown_ = std::current_exception();
        }
        return static_cast<Result>(-1);
    }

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

}  // namespace kvcache

#endif  // KVCACHE_BOUNDARY_HPP
