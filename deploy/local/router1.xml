<?xml version="1.0" encoding="UTF-8"?>
<!-- One of three routers on this machine, linked in a ring. Its store is in data/router1. -->
<router name="router1">

  <swiftlet name="sys$grpc">
    <listeners>
      <listener name="clients" bindaddress="127.0.0.1" port="4300"/>
    </listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners>
      <listener name="admin" bindaddress="127.0.0.1" port="9089"/>
    </listeners>
  </swiftlet>

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4100"/>
    </listeners>
    <connectors>
      <connector name="router2" hostname="127.0.0.1" port="4101" retry-time="1000"/>
    </connectors>
  </swiftlet>

</router>
