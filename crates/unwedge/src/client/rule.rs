//! Rights, as handles and authors declare them.

use super::{Resource, is_namespaced};

use crate::bounds::ObjectType;

/// A right that a raw client needs. It goes into the manifests, and `check` verifies it.
///
/// ```
/// use k8s_openapi::api::core::v1::{Pod, Secret};
/// use unwedge::Rule;
///
/// let evict = Rule::of::<Pod>(&["create"]).subresource("eviction");
/// let rotate = Rule::of::<Secret>(&["get", "patch"]).named("signing-key").in_own_namespace();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(crate) resource: Resource,
    pub(crate) subresource: String,
    pub(crate) verbs: Vec<String>,
    pub(crate) name: Option<String>,
    pub(crate) scope: Scope,
}

/// Where a watch or a right applies, before the operator's own settings are known.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// The namespaces of `--watch-namespaces`, or all.
    Watched,
    Cluster,
    Own,
    Namespaces(Vec<String>),
}

impl Scope {
    pub fn usual(namespaced: bool) -> Self {
        if namespaced { Self::Watched } else { Self::Cluster }
    }
}

/// One verb on one resource in one place: the unit that manifests merge and `check` asks about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    pub namespace: Option<String>,
    pub resource: Resource,
    pub subresource: String,
    pub name: Option<String>,
    pub verb: String,
}

impl Rule {
    /// These verbs on a type, wherever the operator watches.
    pub fn of<T: ObjectType>(verbs: &[&str]) -> Self {
        Self::new(Resource::of::<T>(), verbs, Scope::usual(is_namespaced::<T>()))
    }

    /// These verbs on a type that has no Rust type, wherever the operator watches. The core group is `""`.
    ///
    /// If it is cluster-scoped, add [`Rule::everywhere`].
    pub fn run_time(group: &str, plural: &str, verbs: &[&str]) -> Self {
        Self::new(Resource::new(group, plural), verbs, Scope::Watched)
    }

    pub(crate) fn new(resource: Resource, verbs: &[&str], scope: Scope) -> Self {
        let verbs = verbs.iter().map(|&verb| verb.into()).collect();
        Self { resource, subresource: String::new(), verbs, name: None, scope }
    }

    /// On a subresource, such as `status`, in place of the type itself.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { subresource: subresource.into(), ..self }
    }

    /// Only on the object of this name.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only in these namespaces.
    pub fn in_namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scope: Scope::Namespaces(namespaces.into_iter().map(Into::into).collect()), ..self }
    }

    /// Only in the namespace where the operator lives.
    pub fn in_own_namespace(self) -> Self {
        Self { scope: Scope::Own, ..self }
    }

    /// In the whole cluster, whatever `--watch-namespaces` says.
    pub fn everywhere(self) -> Self {
        Self { scope: Scope::Cluster, ..self }
    }

    pub(crate) fn grants<'a>(&'a self, namespaces: &'a [Option<String>]) -> impl Iterator<Item = Grant> + 'a {
        namespaces.iter().flat_map(move |namespace| {
            self.verbs.iter().map(move |verb| Grant {
                namespace: namespace.clone(),
                resource: self.resource.clone(),
                subresource: self.subresource.clone(),
                name: self.name.clone(),
                verb: verb.clone(),
            })
        })
    }
}
