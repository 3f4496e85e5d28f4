//! Declares bindings.

use std::{cell::RefCell, rc::Rc};

use crate::{
    Operator,
    binding::{
        Binding,
        controllers::{self, Admit},
    },
};

impl Operator {
    /// Adds the webhook and the controllers for a type of [`Binding`], which has an example. Each binding gets a
    /// finalizer and the condition `Ready`.
    ///
    /// Rights to workloads come from ClusterRoles with the label `unwedge.dev/aggregate-to: NAME`, where `NAME` is the
    /// operator's. It needs `list`, `watch` and `update` on each type.
    pub fn binding<B: Binding>(&mut self) {
        // Webhooks are named after the command line is read, and before controllers are set up.
        let configuration = Rc::<RefCell<String>>::default();
        let named = configuration.clone();
        let (hook, drafts) = controllers::declare::<B>(move || named.take());
        self.drafts.extend(drafts);
        self.mutator(hook, Admit::<B>::new);
        self.webhooks.add(move |all| {
            configuration.replace(all.names.mutating_configuration.clone());
            Ok(())
        });
    }
}
