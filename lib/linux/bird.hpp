#pragma once

namespace ipoib::kernel {

// Whether the routing daemon BIRD runs in this thread's network namespace. It goes by BIRD's
// control socket and its routes, which a sandbox does not hide as it does processes. It may wait
// long for RTNL, and throws Error.
bool is_bird_running();

}  // namespace ipoib::kernel
