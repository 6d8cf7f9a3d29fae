<?xml version="1.0" encoding="UTF-8"?>
<!-- Keeps every order for the warehouse, from its first start on. -->
<router name="shop">

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4100"/>
    </listeners>
    <connectors>
      <connector name="warehouse" hostname="127.0.0.1" port="4101" retry-time="5000"/>
    </connectors>
  </swiftlet>

  <swiftlet name="sys$topicmanager">
    <static-remote-router-subscriptions>
      <static-remote-router-subscription name="warehouse">
        <static-topic-subscriptions>
          <static-topic-subscription name="orders" keep-on-unsubscribe="true"/>
        </static-topic-subscriptions>
      </static-remote-router-subscription>
    </static-remote-router-subscriptions>
  </swiftlet>

</router>
