//! Black-box tests of the real binary, against a model server that counts requests and tokens independently.

mod agent;
mod budget;
mod clouds;
mod cluster;
mod commands;
mod conversations;
mod durability;
mod everyday;
mod fidelity;
mod fork;
mod gates;
mod manual;
mod modes;
mod parallel;
mod programs;
mod providers;
mod public_data;
mod routing;
mod safety;
mod sdk;
mod server;
mod stored_jobs;
mod support;
mod traces;
mod verdicts;
mod watch;
