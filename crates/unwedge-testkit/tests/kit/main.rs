//! The kit, against real servers.

mod faults;
mod plane;
mod proxy;
