//! Tests of whole routers, nearly all of them real processes on loopback. They are one binary,
//! because each binary takes long to link.

mod access;
mod admin;
mod amqp;
mod announcements;
mod backlogs;
mod bad_input;
mod cluster;
mod commands;
mod crashes;
mod falling_behind;
mod fleet;
mod grpc;
mod guides;
mod harness;
mod hubs;
mod line;
mod links;
mod mqtt;
mod operations;
mod queues;
mod released;
mod replicated;
mod retries;
mod routes;
mod scheduled;
mod sending;
mod slow_lines;
mod slow_run;
mod syncing;
