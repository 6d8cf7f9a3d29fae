<?xml version="1.0" encoding="UTF-8"?>
<!-- One example of each rule for a subscriber that falls behind. -->
<router name="solo">

  <swiftlet name="sys$topicmanager">
    <!-- Old prices are worthless: drop them, and disconnect whoever cannot keep up. -->
    <slow-subscriber-conditions>
      <topic name="prices" max-messages="500" persistence-mode="all" disconnect-non-durable-subscriber="true"/>
    </slow-subscriber-conditions>
    <!-- Nobody waits for a reader of logs. -->
    <topics>
      <topic name="logs" flowcontrol-enabled="false"/>
    </topics>
  </swiftlet>

  <swiftlet name="sys$queuemanager">
    <queue-controllers>
      <!-- Publishers are told when a durable of the client "billing" has 1,000 messages waiting. -->
      <queue-controller name="1-billing" predicate="billing$%" max-messages="1000"/>
      <!-- All other subscribers pace their publishers, from a depth of 2,000. -->
      <queue-controller name="2-others" predicate="%" flowcontrol-start-queuesize="2000"/>
    </queue-controllers>
  </swiftlet>

</router>
