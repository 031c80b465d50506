// net_generator: puts the generator of `dpdk-ipoib-bench cost` under a stock DPDK program, and
// times that program's forwarding thread. Packets come from port 0, and only what leaves by port 1
// counts. Either may be another driver's.
//
//   --vdev net_generator0,frames=FILE,seconds=S[,warm_up=S] --vdev net_generator1
//   --vdev OTHER --vdev net_generator1,seconds=S[,warm_up=S]
//
// When the time is up it prints one line of JSON and ends the process.
#include <ethdev_driver.h>
#include <ethdev_vdev.h>
#include <rte_kvargs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bench/cost/frame_source.h"

enum { bursts_between_looks = 4096 };

static double warm_up_ns = 50e6;
static struct frame_source source;
static struct rte_mempool* source_pool;
static double duration_ns;
static uint64_t bursts;
static uint64_t sent[RTE_MAX_ETHPORTS];

static double thread_time_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static struct rte_eth_stats totals_of(uint16_t port) {
  struct rte_eth_stats stats = {0};
  if (rte_eth_stats_get(port, &stats) == -ENOTSUP) stats.opackets = sent[port];
  return stats;
}

static void look_at_clock(void) {
  static double first, start;
  static struct rte_eth_stats before;
  static uint64_t sent_back;
  const double now = thread_time_ns();
  if (first == 0) first = now;
  if (start == 0 && now - first >= warm_up_ns) {
    start = now;
    before = totals_of(1);
    sent_back = sent[0];
  }
  if (start == 0 || now - start < duration_ns) return;
  const struct rte_eth_stats after = totals_of(1);
  const uint64_t delivered = after.opackets - before.opackets;
  if (delivered == 0 || sent[0] != sent_back)
    rte_exit(EXIT_FAILURE, "packets took the wrong port\n");
  if (after.oerrors != before.oerrors) rte_exit(EXIT_FAILURE, "port 1 dropped packets\n");
  printf("\n{\"ns_per_packet\": %f, \"delivered\": %" PRIu64 ", \"worker_ns\": %.0f}\n",
         (now - start) / (double)delivered, delivered, now - start);
  fflush(stdout);
  _exit(EXIT_SUCCESS);
}

static uint16_t generate(void* queue __rte_unused, struct rte_mbuf** packets, uint16_t room) {
  if (unlikely(++bursts % bursts_between_looks == 0)) look_at_clock();
  return generate_frames(&source, source_pool, packets, room);
}

static uint16_t stay_silent(void* queue __rte_unused, struct rte_mbuf** packets __rte_unused,
                            uint16_t room __rte_unused) {
  return 0;
}

// As net_null does, which is the sink of `cost`.
static uint16_t count_and_free(void* queue, struct rte_mbuf** packets, uint16_t count) {
  for (uint16_t i = 0; i < count; ++i) rte_pktmbuf_free(packets[i]);
  *(uint64_t*)queue += count;
  return count;
}

// For when port 0 is another driver's.
static uint16_t time_count_and_free(void* queue, struct rte_mbuf** packets, uint16_t count) {
  if (unlikely(++bursts % bursts_between_looks == 0)) look_at_clock();
  return count_and_free(queue, packets, count);
}

static int succeed(struct rte_eth_dev* device __rte_unused) { return 0; }

static int describe(struct rte_eth_dev* device __rte_unused, struct rte_eth_dev_info* info) {
  info->max_mac_addrs = 1;
  info->max_rx_pktlen = UINT16_MAX;
  info->max_rx_queues = 1;
  info->max_tx_queues = RTE_MAX_LCORE;
  info->rx_offload_capa = RTE_ETH_RX_OFFLOAD_CHECKSUM;
  return 0;
}

static int update_link(struct rte_eth_dev* device, int wait __rte_unused) {
  device->data->dev_link.link_status = RTE_ETH_LINK_UP;
  return 0;
}

// Without hugepages, DPDK starts each buffer on a page of its own, so a burst fights over a few
// cache sets. This twin is laid out as it would be on hugepages, and as the gateway's pool is.
static struct rte_mempool* packed_like(struct rte_mempool* pool) {
  if (pool->flags & RTE_MEMPOOL_F_NO_IOVA_CONTIG) return pool;
  struct rte_mempool* twin =
      rte_mempool_create("packed", pool->size, pool->elt_size, pool->cache_size,
                         sizeof(struct rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, NULL,
                         rte_pktmbuf_init, NULL, pool->socket_id, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
  if (twin == NULL) rte_exit(EXIT_FAILURE, "no memory for the generator's buffers\n");
  return twin;
}

static int make_rx_queue(struct rte_eth_dev* device, uint16_t queue, uint16_t depth __rte_unused,
                         unsigned socket __rte_unused,
                         const struct rte_eth_rxconf* settings __rte_unused,
                         struct rte_mempool* pool) {
  if (device->data->port_id == 0) source_pool = packed_like(pool);
  device->data->rx_queues[queue] = &source;
  return 0;
}

static int make_tx_queue(struct rte_eth_dev* device, uint16_t queue, uint16_t depth __rte_unused,
                         unsigned socket __rte_unused,
                         const struct rte_eth_txconf* settings __rte_unused) {
  device->data->tx_queues[queue] = &sent[device->data->port_id];
  return 0;
}

static const uint32_t* packet_types(struct rte_eth_dev* device __rte_unused) {
  static const uint32_t types[] = {RTE_PTYPE_L3_IPV4, RTE_PTYPE_L3_IPV6, RTE_PTYPE_UNKNOWN};
  return types;
}

static const struct eth_dev_ops operations = {
    .dev_configure = succeed,
    .dev_start = succeed,
    .dev_stop = succeed,
    .dev_infos_get = describe,
    .link_update = update_link,
    .rx_queue_setup = make_rx_queue,
    .tx_queue_setup = make_tx_queue,
    .dev_supported_ptypes_get = packet_types,
};

static void load_frames(const char* path) {
  struct stat status;
  FILE* file = fopen(path, "rb");
  if (file == NULL || fstat(fileno(file), &status) != 0) rte_exit(EXIT_FAILURE, "no %s\n", path);
  const size_t count = status.st_size / FRAME_START_BYTES;
  uint8_t* frames = malloc(status.st_size);
  if (count == 0 || frames == NULL || fread(frames, FRAME_START_BYTES, count, file) != count) {
    rte_exit(EXIT_FAILURE, "cannot read %s\n", path);
  }
  fclose(file);
  const int is_ipv6 = frames[RTE_ETHER_HDR_LEN] >> 4 == 6;
  source = (struct frame_source){
      .frames = frames,
      .count = count,
      .stored_bytes = FRAME_START_BYTES,
      .frame_bytes = FRAME_START_BYTES,
      .packet_type = RTE_PTYPE_L2_ETHER | (is_ipv6 ? RTE_PTYPE_L3_IPV6 : RTE_PTYPE_L3_IPV4),
  };
}

static int probe(struct rte_vdev_device* vdev) {
  struct rte_eth_dev* device = rte_eth_vdev_allocate(vdev, 0);
  if (device == NULL) return -ENOMEM;
  device->data->mac_addrs = rte_zmalloc(NULL, sizeof(struct rte_ether_addr), 0);
  device->dev_ops = &operations;
  device->rx_pkt_burst = stay_silent;
  device->tx_pkt_burst = count_and_free;
  struct rte_kvargs* arguments = rte_kvargs_parse(rte_vdev_device_args(vdev), NULL);
  const char* frames = rte_kvargs_get(arguments, "frames");
  const char* seconds = rte_kvargs_get(arguments, "seconds");
  const char* warm_up = rte_kvargs_get(arguments, "warm_up");
  if (seconds != NULL) duration_ns = strtod(seconds, NULL) * 1e9;
  if (warm_up != NULL) warm_up_ns = strtod(warm_up, NULL) * 1e9;
  if (device->data->port_id == 0) {
    if (frames == NULL || seconds == NULL) rte_exit(EXIT_FAILURE, "give frames and seconds\n");
    load_frames(frames);
    device->rx_pkt_burst = generate;
  } else if (seconds != NULL) {
    device->tx_pkt_burst = time_count_and_free;
  }
  rte_kvargs_free(arguments);
  rte_eth_dev_probing_finish(device);
  return 0;
}

static struct rte_vdev_driver driver = {.probe = probe};
RTE_PMD_REGISTER_VDEV(net_generator, driver);
