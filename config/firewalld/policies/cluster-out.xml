<?xml version="1.0" encoding="utf-8"?>
<policy target="ACCEPT">
  <short>Cluster to campus</short>
  <description>The nodes may open connections. Only the replies come back in.</description>
  <ingress-zone name="cluster"/>
  <egress-zone name="campus"/>
</policy>
