<?xml version="1.0" encoding="UTF-8"?>
<!-- One of four sites in a ring: any one link or router can fail. -->
<router name="east">

  <swiftlet name="sys$grpc">
    <listeners><listener name="clients" bindaddress="127.0.0.1" port="4301"/></listeners>
  </swiftlet>

  <swiftlet name="sys$mgmt">
    <listeners><listener name="admin" bindaddress="127.0.0.1" port="9090"/></listeners>
  </swiftlet>

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4101" password="${env:LINK_PASSWORD}">
        <host-access-list>
          <host-access-entry name="127.0.0.0/8"/>
        </host-access-list>
      </listener>
    </listeners>
    <connectors>
      <connector name="south" hostname="127.0.0.1" port="4102" retry-time="5000" password="${env:LINK_PASSWORD}"/>
    </connectors>
  </swiftlet>

</router>
