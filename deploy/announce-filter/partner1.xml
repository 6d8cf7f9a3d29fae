<?xml version="1.0" encoding="UTF-8"?>
<!-- Needs no setting of its own for the filter to work. -->
<router name="partner1">

  <swiftlet name="sys$grpc">
    <listeners><listener name="clients" bindaddress="127.0.0.1" port="4301"/></listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners><listener name="admin" bindaddress="127.0.0.1" port="9090"/></listeners>
  </swiftlet>

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4101"/>
    </listeners>
    <connectors>
      <connector name="head-office" hostname="127.0.0.1" port="4100" retry-time="5000"/>
    </connectors>
  </swiftlet>

</router>
