//! Changes to the HNCConfiguration.

use super::{Verdict, conflict, forbidden, listed, valid_unless};
use crate::{
    api::{Mode, ResourceSpec},
    objects::{Catalog, Type},
};

pub fn delete() -> Verdict {
    forbidden("deleting the 'config' object is forbidden; empty its spec.resources instead".into())
}

/// A creation or an update. Returns the types whose sources would go further than before, and their new modes.
pub fn write(catalog: &Catalog, old: &[ResourceSpec], new: &[ResourceSpec]) -> Verdict<Vec<(Type, Mode)>> {
    let mode = |entry: &ResourceSpec| entry.mode.unwrap_or_default();
    let before: Vec<_> = catalog.resolve(old).into_iter().zip(old.iter().map(mode)).collect();
    let (mut widened, mut faults) = (Vec::new(), Vec::new());
    for (at, (resolved, entry)) in catalog.resolve(new).into_iter().zip(new).enumerate() {
        match resolved {
            Ok(found) => {
                let was = before.iter().find(|(old, _)| old.as_ref() == Ok(&found)).map(|(_, mode)| *mode);
                if mode(entry).propagates() && was != Some(Mode::Propagate) && was != Some(mode(entry)) {
                    widened.push((found, mode(entry)));
                }
            }
            // A type that has gone away must not stand in the way of edits to the others.
            Err(trouble) if trouble.reason != "MultipleConfigurationsForType" && old.contains(entry) => {}
            Err(trouble) => faults.push((format!("spec.resources[{at}]"), trouble.message)),
        }
    }
    valid_unless(faults).map(|()| widened)
}

pub fn check_clashes(r#type: &Type, clashes: Vec<String>) -> Verdict {
    if clashes.is_empty() {
        return Ok(());
    }
    let clashes = listed(clashes, ", ");
    conflict(format!("propagating {type} would overwrite user-created object(s): {clashes}; rename or remove them"))
}
