find_package(kvcache REQUIRED)

set(CMAKE_C_STANDARD 99)
add_executable(c-shared ../hello.c)
target_link_libraries(c-shared kvcache::kvcache)
add_executable(c-static ../hello.c)
target_link_libraries(c-static kvcache::static)
