//! The library's behaviour, on real API servers, with each operator running as its own ServiceAccount.

mod authoring;
mod certs;
mod children;
mod command_line;
mod convergence;
mod endpoints;
mod family;
mod hooks;
mod install;
mod lifecycle;
mod outcomes;
mod outside;
mod pacing;
mod readers;
mod replicas;
mod rig;
mod run_time;
mod settings;
mod traces;
mod watches;
mod webhooks;
