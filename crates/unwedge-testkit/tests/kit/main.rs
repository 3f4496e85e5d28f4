//! The kit, against real servers.

mod plane;
