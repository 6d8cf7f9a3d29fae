<?xml version="1.0" encoding="UTF-8"?>
<!-- Declares its durable, so that the durable is there before the first order arrives. -->
<router name="warehouse">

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
  </swiftlet>

  <swiftlet name="sys$topicmanager">
    <usage>
      <durables>
        <durables name="martlet$picking" clientid="martlet" durablename="picking" topic="orders"/>
      </durables>
    </usage>
  </swiftlet>

</router>
