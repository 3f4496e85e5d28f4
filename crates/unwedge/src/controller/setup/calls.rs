//! Set-up for a handler of calls.

use std::sync::Arc;

use super::Setup;
use crate::{
    controller::{Blueprint, Env, core::Core},
    error::{Error, Result},
};

impl Setup {
    pub(in crate::controller) fn run_for_calls<H>(
        env: &Arc<Env>,
        core: Arc<Core>,
        build: impl FnOnce(&mut Self) -> H,
    ) -> Result<(H, Blueprint)> {
        let mut setup = Self::new(env, core);
        setup.on_every_replica();
        let handler = build(&mut setup);
        if setup.plan.routers.iter().any(|router| router.follows || !router.mappers.is_empty()) {
            let error = Error::internal("it answers calls, and has no passes to wake");
            setup.mistakes.push(error.fix("move follows and wakes into a controller"));
        }
        Ok((handler, setup.finish()?))
    }
}
