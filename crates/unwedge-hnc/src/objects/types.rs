//! From the names in the HNCConfiguration to the types that the server has.

use std::fmt;

use crate::{api::ResourceSpec, forest::Trouble};

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub kind: String,
}

impl Type {
    /// The types that are always propagated.
    pub fn enforced() -> [Self; 2] {
        [("rolebindings", "RoleBinding"), ("roles", "Role")].map(|(plural, kind)| Self {
            group: RBAC.into(),
            version: "v1".into(),
            plural: plural.into(),
            kind: kind.into(),
        })
    }

    /// In any version.
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    pub fn is_role_binding(&self) -> bool {
        self.is(RBAC, "rolebindings")
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&qualified(&self.plural, &self.group))
    }
}

fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}

pub struct Served {
    pub r#type: Type,
    pub singular: String,
    pub is_namespaced: bool,
}

/// What discovery says.
#[derive(Default)]
pub struct Catalog {
    /// Within a group, the preferred version first.
    pub served: Vec<Served>,
    /// The groups whose servers do not answer.
    pub stale_groups: Vec<String>,
}

impl Catalog {
    /// For each entry, its type or why it has none.
    pub fn resolve(&self, entries: &[ResourceSpec]) -> Vec<Result<Type, Trouble>> {
        let mut resolved: Vec<Result<Type, Trouble>> = Vec::new();
        for entry in entries {
            let found = self.find(entry).and_then(|found| {
                let is_same = |other: &Type| other.is(&found.group, &found.plural);
                let message = if Type::enforced().iter().any(is_same) {
                    let flag = format!("the manager's --{}-mode", found.plural);
                    format!("{found} always uses the 'Propagate' mode unless {flag} is set, and cannot be listed")
                } else if resolved.iter().flatten().any(is_same) {
                    format!("{found} is listed more than once; remove the duplicate")
                } else {
                    return Ok(found.clone());
                };
                Err(Trouble::bad_configuration("MultipleConfigurationsForType", message))
            });
            resolved.push(found);
        }
        resolved
    }

    fn find(&self, ResourceSpec { group, resource, .. }: &ResourceSpec) -> Result<&Type, Trouble> {
        let is_named =
            |it: &&Served| [&it.r#type.plural, &it.singular].iter().any(|it| it.eq_ignore_ascii_case(resource));
        let mut found: Vec<_> = self.served.iter().filter(is_named).collect();
        if !group.is_empty() || found.iter().any(|it| it.r#type.group.is_empty()) {
            found.retain(|it| it.r#type.group == *group);
        }
        found.dedup_by_key(|it| it.r#type.group.clone());
        let name = qualified(resource, group);
        let (reason, message) = match found[..] {
            [only] if only.is_namespaced => return Ok(&only.r#type),
            [_] => ("ResourceNotNamespaced", format!("Resource {name:?} is not namespaced")),
            [] if self.stale_groups.contains(group) => ("Unknown", format!("The server of {name:?} does not answer")),
            [] => ("ResourceNotFound", format!("Resource {name:?} not found")),
            _ => {
                let groups: Vec<_> = found.iter().map(|it| &*it.r#type.group).collect();
                ("Unknown", format!("Resource {name:?} is in several groups; name one of {}", groups.join(", ")))
            }
        };
        Err(Trouble::bad_configuration(reason, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_as_in_discovery() {
        let served = [
            ("", "v1", "event", true),
            ("", "v1", "node", false),
            ("events.k8s.io", "v1", "event", true),
            (RBAC, "v1", "role", true),
            ("a.io", "v2", "cat", true),
            ("a.io", "v1", "cat", true),
            ("a.io", "v1", "dog", true),
            ("b.io", "v1", "dog", true),
        ];
        let served = served.map(|(group, version, singular, is_namespaced)| {
            let (group, version, plural) = (group.into(), version.into(), format!("{singular}s"));
            let r#type = Type { group, version, plural, kind: String::new() };
            Served { r#type, singular: singular.into(), is_namespaced }
        });
        let catalog = Catalog { served: served.into(), stale_groups: vec!["down.io".into()] };
        let cases = [
            ("", "events", "events v1"),
            ("", "Cat", "cats.a.io v2"),
            ("a.io", "cats", "MultipleConfigurationsForType"),
            ("", "role", "MultipleConfigurationsForType"),
            ("", "dogs", "Unknown"),
            ("b.io", "dog", "dogs.b.io v1"),
            ("b.io", "cats", "ResourceNotFound"),
            ("", "nodes", "ResourceNotNamespaced"),
            ("down.io", "cats", "Unknown"),
        ];
        let entries = cases.map(|(group, resource, _)| ResourceSpec {
            group: group.into(),
            resource: resource.into(),
            mode: None,
        });
        for (resolved, (.., expected)) in catalog.resolve(&entries).into_iter().zip(cases) {
            assert_eq!(resolved.map_or_else(|it| it.reason.into(), |it| format!("{it} {}", it.version)), expected);
        }
    }
}
