#pragma once

#include <sched.h>

namespace ipoib {

// A new thread has its creator's CPUs, which for the control core is one. Linux may keep that CPU
// for the whole of a call that walks a large routing table, so helper threads go elsewhere.

// Before any helper thread starts.
void set_helper_cpus(const cpu_set_t& cpus);
void move_to_helper_cpus();

}  // namespace ipoib
