<?xml version="1.0" encoding="UTF-8"?>
<!-- One of three routers on this machine, linked in a ring. Its store is in data/router3. -->
<router name="router3">

  <swiftlet name="sys$grpc">
    <listeners>
      <listener name="clients" bindaddress="127.0.0.1" port="4302"/>
    </listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners>
      <listener name="admin" bindaddress="127.0.0.1" port="9091"/>
    </listeners>
  </swiftlet>

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4102"/>
    </listeners>
    <connectors>
      <connector name="router1" hostname="127.0.0.1" port="4100" retry-time="1000"/>
    </connectors>
  </swiftlet>

</router>
