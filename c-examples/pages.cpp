// A page cache in C++17. Once installed: c++ -std=c++17 pages.cpp $(pkg-config --cflags --libs kvcache)
#include <iostream>

#include <kvcache.hpp>

using namespace std::chrono_literals;

int main() try {
    kvcache::Cache cache("maxmemory 256mb");

    cache.set("/about", "<h1>About</h1>", 1h);
    std::cout << cache.get("/about").value_or("missing") << '\n';

    // No copy: the view is valid until the lambda returns.
    cache.get_borrowed("/about", [](std::string_view page) { std::cout << page.size() << " bytes\n"; });

    // One thread renders a missing page, while any others wait for up to two seconds.
    auto home = cache.get_or_load("/", 2s, [] { return kvcache::Reply{"<h1>Home</h1>", 5min}; });

    // An owned value outlives its key.
    cache.flush();
    std::cout << home->view() << '\n';
    return home->view() == "<h1>Home</h1>" ? 0 : 1;
} catch (const kvcache::Error &error) {
    std::cerr << "kvcache: " << error.what() << '\n';
    return 1;
}
