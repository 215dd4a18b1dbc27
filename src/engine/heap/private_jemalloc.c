/*
 * Options for the jemalloc inside libkvcache.so and the installed libkvcache.a, which nothing else
 * can call. By default it gives each thread a cache and an arena: some 100 KiB outside every limit,
 * that we would never use. Only those two get this, so a Rust host's own jemalloc is left as it is.
 */
const char *_rjem_malloc_conf = "narenas:1,tcache:false,thp:never";
