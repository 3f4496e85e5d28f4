use super::Context;

impl Context {
    /// Says that the operator's rights or the server's types may have changed, so that it finds out within seconds.
    ///
    /// The server checks rights only when a watch opens, and probes slow down as an outage ages. After this call every
    /// watch asks again, at once and 2 s later, with no new list if all is well. Passes that are stuck as `Forbidden` or
    /// `TypeMissing` are probed as if that had just begun. Calls that come close together share the checks.
    ///
    /// ```
    /// # use k8s_openapi::api::rbac::v1::ClusterRole;
    /// # use unwedge::*;
    /// struct OwnRole;
    ///
    /// impl Handler for OwnRole {
    ///     async fn handle(&self, cx: &Context) -> Result<Outcome> {
    ///         cx.recheck_access();
    ///         Ok(Outcome::Done)
    ///     }
    /// }
    ///
    /// Operator::new("shop").controller("own-role", |c| {
    ///     let role = c.reads(Watch::<ClusterRole>::all().named(c.operator_name()));
    ///     c.follows(&role);
    ///     c.on_every_replica();
    ///     OwnRole
    /// });
    /// ```
    pub fn recheck_access(&self) {
        let Some(env) = self.core.env.upgrade() else { return };
        env.caches.recheck();
        for core in env.controllers() {
            core.update(|state, now| state.schedule.probe_access_anew(now));
        }
    }
}
