//! The calls that declare webhooks.

use std::sync::Arc;

use super::{Declared, assembly::Assembly};
use crate::{
    Operator,
    certs::Certificate,
    controller::Setup,
    settings::{Live, SettingsType},
    webhook::{
        ApiHandler, Conversion, Hook, Mutator, Names, Stage, Validator,
        admission::Decider,
        aggregated,
        settings::{self, SettingsCheck},
    },
};

impl Operator {
    /// Adds a validating webhook. `build` asks for its handles, as a controller's does. The [module](crate::webhook)
    /// has an example.
    pub fn validator<V: Validator>(&mut self, hook: Hook, build: impl FnOnce(&mut Setup) -> V + 'static) {
        self.webhooks
            .add(move |all| all.admission(Stage::Validating, hook, Box::new(|c| Decider::validating(build(c)))));
    }

    /// Adds a mutating webhook. See [`Mutator`] for an example.
    pub fn mutator<M: Mutator>(&mut self, hook: Hook, build: impl FnOnce(&mut Setup) -> M + 'static) {
        self.webhooks.add(move |all| all.admission(Stage::Mutating, hook, Box::new(|c| Decider::mutating(build(c)))));
    }

    /// Denies an edit of the [settings](Self::settings) that brings a bad value or changes `_example`, and says the fix.
    /// It is asked about that ConfigMap alone, and while the operator is down every edit passes.
    ///
    /// ```
    /// let mut op = unwedge::Operator::new("backups");
    /// let settings = op.settings::<()>();
    /// op.validate_settings(&settings);
    /// ```
    pub fn validate_settings<T: SettingsType>(&mut self, settings: &Live<T>) {
        let settings = settings.clone();
        self.webhooks.add(move |all| {
            let check = SettingsCheck { settings, install: all.env.install.clone() };
            all.admission(Stage::Validating, settings::hook(&check.install), Box::new(|_| Decider::validating(check)))
        });
    }

    /// Converts between the versions of a custom type, and puts its definition, with all of them, into the manifests.
    /// See [`Conversion`] for an example.
    pub fn conversion(&mut self, conversion: impl Into<Conversion>) {
        let conversion = conversion.into();
        self.webhooks.add(move |all| all.conversion(conversion));
    }

    /// Serves a version of an API group, and puts its APIService into the manifests. See [`ApiHandler`] for an example.
    pub fn api_service<H: ApiHandler>(
        &mut self,
        group: &str,
        version: &str,
        build: impl FnOnce(&mut Setup) -> H + 'static,
    ) {
        let (group, version) = (group.to_owned(), version.to_owned());
        self.webhooks.add(move |all| {
            all.clients = Some(aggregated::any_client());
            all.api_service(&group, &version, build)
        });
    }

    /// For a leader whose webhooks another Deployment serves. It keeps the rules of those that are installed, and has
    /// no server, no certificate and no part of theirs in its manifests.
    ///
    /// ```
    /// unwedge::Operator::new("shop").webhooks_served_elsewhere();
    /// ```
    pub fn webhooks_served_elsewhere(&mut self) {
        self.webhooks.is_served_elsewhere = true;
    }

    /// Renames the webhooks' Service and configurations. `rename` gets the name that the operator is installed under.
    ///
    /// ```
    /// unwedge::Operator::new("shop").webhook_names(|operator, names| names.service = format!("{operator}-hooks"));
    /// ```
    pub fn webhook_names(&mut self, rename: impl FnOnce(&str, &mut Names) + 'static) {
        self.webhooks.rename = Some(Box::new(rename));
    }

    /// Adjusts the webhooks' certificate. `adjust` gets the name that the operator is installed under.
    ///
    /// ```
    /// unwedge::Operator::new("shop").webhook_certificate(|operator, it| it.secret(&format!("{operator}-cert")));
    /// ```
    pub fn webhook_certificate(&mut self, adjust: impl FnOnce(&str, Certificate) -> Certificate + 'static) {
        self.webhooks.adjust_certificate = Some(Box::new(adjust));
    }
}

impl Declared {
    pub(super) fn add(&mut self, webhook: impl FnOnce(&mut Assembly) -> crate::Result<()> + 'static) {
        self.webhooks.push(Box::new(webhook));
        // Named here alone, so that an operator with no webhooks links none of their code.
        self.assemble = Some(|declared, parts| Ok(Assembly::run(declared, parts)?.map(|it| Arc::new(it) as _)));
    }
}
