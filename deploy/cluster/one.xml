<?xml version="1.0" encoding="UTF-8"?>
<!-- One of three members of a cluster. haproxy.cfg spreads the clients over them. -->
<router name="one">

  <swiftlet name="sys$mqtt">
    <listeners><listener name="devices" bindaddress="127.0.0.1" port="1891"/></listeners>
  </swiftlet>

  <swiftlet name="sys$grpc">
    <listeners><listener name="clients" bindaddress="127.0.0.1" port="4300"/></listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners><listener name="admin" bindaddress="127.0.0.1" port="9089"/></listeners>
  </swiftlet>

  <swiftlet name="sys$routing" cluster="iot">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4100" password="${env:LINK_PASSWORD}"/>
    </listeners>
  </swiftlet>

</router>
