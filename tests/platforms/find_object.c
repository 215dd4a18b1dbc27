/* glibc's _dl_find_object, with which Debian's unwinder finds the tables for an address. musl lacks it. */
#define _GNU_SOURCE

#include <link.h>
#include <stddef.h>
#include <stdint.h>

/* The start of glibc's struct dl_find_object. The unwinder reads only eh_frame. */
struct object {
    unsigned long long flags;
    void *map_start, *map_end, *link_map, *eh_frame;
};

struct search {
    uintptr_t address;
    struct object *found;
};

static int visit(struct dl_phdr_info *library, size_t size, void *context) {
    const struct search *search = context;
    int holds_address = 0;
    (void)size;
    search->found->eh_frame = NULL;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        uintptr_t start = library->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && search->address - start < part->p_memsz) holds_address = 1;
        if (part->p_type == PT_GNU_EH_FRAME) search->found->eh_frame = (void *)start;
    }
    return holds_address;
}

int _dl_find_object(void *address, struct object *found) {
    struct search search = {(uintptr_t)address, found};
    return dl_iterate_phdr(visit, &search) ? 0 : -1;
}
