cmake_minimum_required(VERSION 3.16)
project(consumer C)

# The package has to work both before C++ is enabled and after.
add_subdirectory(c)
enable_language(CXX)

find_package(kvcache 99 QUIET)
if(kvcache_FOUND)
  message(FATAL_ERROR "a version that is too old was accepted")
endif()
find_package(kvcache 0.1 REQUIRED)

set(CMAKE_CXX_STANDARD 11) # the package raises it
add_executable(cxx-shared pages.cpp)
target_link_libraries(cxx-shared kvcache::kvcache)
add_executable(cxx-static pages.cpp)
target_link_libraries(cxx-static kvcache::static)
