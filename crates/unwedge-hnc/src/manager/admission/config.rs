//! The webhook for the HNCConfiguration.

use std::{collections::BTreeMap, sync::Arc};

use kube::{api::ListParams, core::ListMeta};
use serde::Deserialize;
use unwedge::{
    ErrorContext, Result,
    webhook::{Operation, Request},
};

use super::{Call, Check, object::not_copies};
use crate::{
    api::HncConfiguration,
    discovery,
    forest::Object,
    manager::server::requests_for,
    objects::{Spread, Type},
    rules::{Verdict, config},
};

/// Small, since a page of Secrets is held whole while it is parsed.
const PAGE: u32 = 100;

pub struct Config;

impl Check for Config {
    type Object = HncConfiguration;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, HncConfiguration>) -> Verdict {
        if request.operation() == Operation::Delete {
            return config::delete();
        }
        let (policy, client) = (&*call.guard.shared.policy, &call.guard.server.client);
        let (old, new) = (request.old_object()?.unwrap_or_default().spec, request.object()?.spec);
        for (r#type, mode) in config::write(&discovery::catalog(client).await?, &old.resources, &new.resources)? {
            // From the server, since a type that was not listed has no cache.
            let originals = originals(client, &r#type).await.context(format!("cannot look for clashing {type}"))?;
            let objects_in = |namespace: &str| Ok(originals.get(namespace).cloned().unwrap_or_default());
            let namespaces = originals.keys().cloned().collect();
            let clashes = Spread { policy, r#type: &r#type, mode }.clashes(&call.forest(), &namespaces, objects_in)?;
            config::check_clashes(&r#type, clashes)?;
        }
        Ok(())
    }
}

/// By namespace, the objects that are not copies.
async fn originals(client: &kube::Client, r#type: &Type) -> Result<BTreeMap<String, Vec<Arc<Object>>>> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMeta,
        items: Vec<Object>,
    }
    let (mut params, mut found) =
        (ListParams::default().labels_from(&not_copies().into()).limit(PAGE), BTreeMap::new());
    loop {
        // Not `Client::request`, which logs a body that it cannot decode.
        let text = client.request_text(requests_for(r#type, None).list(&params)?).await?;
        let page: Page = serde_json::from_str(&text).ok().context("the server's list makes no sense")?;
        for object in page.items {
            found.entry(object.metadata.namespace.clone()).or_insert_with(Vec::new).push(Arc::new(object));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}
