<?xml version="1.0" encoding="utf-8"?>
<zone>
  <short>Campus</short>
  <description>It sees one IPv4 address, on which port 2222 leads to the login node.</description>
  <interface name="uplink0"/>
  <service name="ssh"/>
  <masquerade/>
  <forward-port port="2222" protocol="tcp" to-port="22" to-addr="192.0.2.3"/>
</zone>
