<?xml version="1.0" encoding="UTF-8"?>
<!-- Takes only orders from routers whose names start with "partner". -->
<router name="head-office">

  <swiftlet name="sys$routing">
    <listeners>
      <listener name="routers" bindaddress="127.0.0.1" port="4100"/>
    </listeners>
  </swiftlet>

  <swiftlet name="sys$topicmanager">
    <announce-filters>
      <router-name-filter name="partners" routername="partner%" filter-type="include">
        <topic-filters>
          <topic-name-filter name="orders"/>
        </topic-filters>
      </router-name-filter>
    </announce-filters>
  </swiftlet>

</router>
