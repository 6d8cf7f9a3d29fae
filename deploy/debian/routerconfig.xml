<?xml version="1.0" encoding="UTF-8"?>
<!-- A router for this machine alone: gRPC on 127.0.0.1:4300, and the console on 127.0.0.1:9089.
     For a network, put a router's folder from `martlet init` in its place before the first start. -->
<router name="router1"/>
