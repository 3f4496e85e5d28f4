//! For the programs that people run beside an operator, such as its kubectl plugin.

mod kubectl;
mod singleton;

pub use kubectl::{KubectlFlags, KubectlFlagsError};
pub use singleton::{SingletonError, singleton};
