<?xml version="1.0" encoding="UTF-8"?>
<!-- One of three members of a cluster. haproxy.cfg spreads the clients over them. -->
<router name="two">

  <swiftlet name="sys$mqtt">
    <listeners><listener name="devices" bindaddress="127.0.0.1" port="1892"/></listeners>
  </swiftlet>

  <swiftlet name="sys$grpc">
    <listeners><listener name="clients" bindaddress="127.0.0.1" port="4301"/></listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners><listener name="admin" bindaddress="127.0.0.1" port="9090"/></listeners>
  </swiftlet>

  <swiftlet name="sys$routing" cluster="iot">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4101" password="${env:LINK_PASSWORD}"/>
    </listeners>
    <connectors>
      <connector name="one" hostname="127.0.0.1" port="4100" retry-time="1000" password="${env:LINK_PASSWORD}"/>
    </connectors>
  </swiftlet>

</router>
