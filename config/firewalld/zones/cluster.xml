<?xml version="1.0" encoding="utf-8"?>
<!-- A head node with firewalld: copy zones/ and policies/ to /etc/firewalld, and reload it. -->
<zone target="ACCEPT">
  <short>Cluster</short>
  <description>The nodes, which may use every service of the head node.</description>
  <interface name="fabric0"/>
</zone>
