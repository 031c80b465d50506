// Definitions shared by the XDP program and its loader.
#pragma once

#include <linux/types.h>

// Why the program dropped a frame that it should have redirected.
enum { divert_too_long, divert_no_socket, divert_loss_count };

struct divert_settings {
  __u32 enabled;
  __u8 mac[6];
};

enum {
  divert_most_queues = 1024,
  divert_most_prefixes = 1 << 22,
  // An AF_XDP frame is one page, of which the kernel keeps XDP_PACKET_HEADROOM.
  divert_longest_frame = 4096 - 256,
};
