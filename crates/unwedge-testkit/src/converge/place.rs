//! What a request's path names.

use crate::ObjectId;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    /// `PLURAL.GROUP`, or `PLURAL`.
    pub type_name: String,
    /// The path that lists the type in all namespaces.
    pub collection: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Place {
    /// None for discovery and the like.
    pub fn parse(path: &str) -> Option<Self> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (root, group, rest) = match &segments[..] {
            ["api", version, rest @ ..] => (format!("/api/{version}"), String::new(), rest),
            ["apis", group, version, rest @ ..] => (format!("/apis/{group}/{version}"), format!(".{group}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some(namespace.to_string()), rest),
            _ => (None, rest),
        };
        let (plural, part) = (rest.first()?, |index: usize| rest.get(index).map(ToString::to_string));
        let (type_name, collection) = (format!("{plural}{group}"), format!("{root}/{plural}"));
        Some(Self { type_name, collection, namespace, name: part(1), subresource: part(2) })
    }

    pub fn of(id: &ObjectId) -> Self {
        let (resource, name) = (&id.resource, Some(id.name.clone()));
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let collection = format!("/{root}/{}/{}", resource.api_version, resource.plural);
        Self { type_name: id.type_name(), collection, namespace: id.namespace.clone(), name, subresource: None }
    }

    /// Events and Leases differ from run to run, and reviews are not stored.
    pub fn is_incidental(&self) -> bool {
        matches!(&*self.type_name, "events" | "events.events.k8s.io" | "leases.coordination.k8s.io")
            || [".authentication.k8s.io", ".authorization.k8s.io"].contains(&self.group())
    }

    fn group(&self) -> &str {
        self.type_name.find('.').map_or("", |dot| &self.type_name[dot..])
    }
}

/// `TYPE NAMESPACE/NAME`, or `TYPE NAME`.
pub(super) fn title(type_name: &str, namespace: Option<&str>, name: &str) -> String {
    format!("{type_name} {}{name}", namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_told_from_what_is_in_one() {
        let cases = [
            ("/api/v1/namespaces", "namespaces ", None),
            ("/api/v1/namespaces/a/status", "namespaces a", Some("status")),
            ("/api/v1/namespaces/a/secrets", "secrets a/", None),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", "deployments.apps a/b", Some("scale")),
            ("/apis/rbac.authorization.k8s.io/v1/clusterroles/b", "clusterroles.rbac.authorization.k8s.io b", None),
        ];
        for (path, expected, subresource) in cases {
            let place = Place::parse(path).unwrap();
            let name = place.name.as_deref().unwrap_or_default();
            assert_eq!(title(&place.type_name, place.namespace.as_deref(), name), expected);
            assert!(place.subresource.as_deref() == subresource && !place.is_incidental(), "{place:?}");
        }
        assert_eq!(Place::parse("/apis/apps/v1"), None);
        assert!(Place::parse("/apis/authorization.k8s.io/v1/subjectaccessreviews").unwrap().is_incidental());
    }
}
