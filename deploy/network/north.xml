<?xml version="1.0" encoding="UTF-8"?>
<!-- One of four sites in a ring: any one link or router can fail. -->
<router name="north">

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4100" password="${env:LINK_PASSWORD}">
        <host-access-list>
          <host-access-entry name="127.0.0.0/8"/>
        </host-access-list>
      </listener>
    </listeners>
    <connectors>
      <connector name="east" hostname="127.0.0.1" port="4101" retry-time="5000" password="${env:LINK_PASSWORD}"/>
    </connectors>
  </swiftlet>

</router>
