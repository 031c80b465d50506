# shellcheck shell=bash
# What needs more of a kernel than a build machine's may have: ESP, marks in tc, and policing.
site_up
detours_are() { ! is_product || json_is "[.detours[].reason] | unique == [$1]" status; }

# tunnel HOST LOCAL_END REMOTE_END LOCAL_NET REMOTE_NET
tunnel() {
  local cipher="aead rfc4106(gcm(aes)) 0x0102030405060708090a0b0c0d0e0f1011121314 128"
  ip -n "$1" -batch - <<END
xfrm state add src $2 dst $3 proto esp spi 1 mode tunnel $cipher
xfrm state add src $3 dst $2 proto esp spi 1 mode tunnel $cipher
xfrm policy add src $4 dst $5 dir out tmpl src $2 dst $3 proto esp mode tunnel
xfrm policy add src $5 dst $4 dir in tmpl src $3 dst $2 proto esp mode tunnel
xfrm policy add src $5 dst $4 dir fwd tmpl src $3 dst $2 proto esp mode tunnel
END
}
ip -n e address add 203.0.113.9/32 dev lo
ip -n gw route add 203.0.113.9 via 198.51.100.2
tunnel e 198.51.100.2 198.51.100.1 203.0.113.9 192.0.2.3
WAIT=1 check 'a host that wants ESP ignores what comes in clear' not reaches b 203.0.113.9
tunnel gw 198.51.100.1 198.51.100.2 192.0.2.3 203.0.113.9
check 'transit is encrypted and decrypted' wait_for 10 reaches b 203.0.113.9
check 'TCP too' stream b e 203.0.113.9
check 'in both directions' stream b e 203.0.113.9 -R
check 'other traffic goes in clear' reaches a 203.0.113.9
for host in gw e; do printf 'xfrm %s flush\n' policy state | ip -n $host -batch -; done
ip -n gw route delete 203.0.113.9
ip -n e address delete 203.0.113.9/32 dev lo

class_packets() { on gw tc -s class show dev uplink0 classid "$1" | awk '/Sent/ { print $4 }'; }
on gw tc -batch - <<END
qdisc add dev uplink0 root handle 1: htb default 1
class add dev uplink0 parent 1: classid 1:1 htb rate 100mbit quantum 1514
class add dev uplink0 parent 1: classid 1:2 htb rate 100mbit quantum 1514
class add dev uplink0 parent 1: classid 1:3 htb rate 100mbit quantum 1514
filter add dev uplink0 parent 1: handle 7 fw classid 1:2
END
on gw nft -f - <<END
table ip site {
  chain forward {
    type filter hook forward priority mangle;
    ip saddr 192.0.2.2 meta mark set 7
    ip saddr 192.0.2.3 meta priority set 1:3
  }
}
END
wait_for 10 detours_are '"egress_tc", "netfilter"'
check 'a marked packet crosses' reaches a 198.51.100.2
check 'in the class of its fw filter' test "$(class_packets 1:2)" -ge 1
check 'so does one that a rule has given a class' reaches b 198.51.100.2
check 'in that class' test "$(class_packets 1:3)" -ge 1
on gw nft flush ruleset
on gw tc qdisc delete dev uplink0 root

on gw tc -batch - <<END
qdisc add dev fabric0 ingress
filter add dev fabric0 ingress protocol ip matchall action police rate 1mbit burst 10k mtu 500 drop
END
wait_for 10 detours_are '"ingress_tc"'
check 'a policer passes what conforms' reaches a 198.51.100.2
WAIT=1 check 'and drops what does not' not reaches a -s 1000 198.51.100.2
on gw tc qdisc delete dev fabric0 ingress
check 'with all that gone, so are the detours' wait_for 10 detours_are ''
