#include "datapath/arena.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace ipoib {

Reservation::Reservation(size_t bytes)
    : start_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      bytes_(bytes) {
  if (start_ == MAP_FAILED) {
    throw Error("cannot reserve {} MB of address space for a table ({}): raise `ulimit -v`",
                bytes >> 20, error_text());
  }
  // A table that stays small keeps to small pages; one that grows is spared the TLB misses.
  constexpr size_t small = size_t{256} << 10;
  if (bytes > small) madvise(static_cast<char*>(start_) + small, bytes - small, MADV_HUGEPAGE);
}

Reservation::~Reservation() { munmap(start_, bytes_); }

}  // namespace ipoib
