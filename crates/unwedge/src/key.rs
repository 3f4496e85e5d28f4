use std::{fmt, sync::Arc};

/// What a pass works on: a name, with or without a namespace.
///
/// It need not name an object, and it is never parsed: a slash in a name is part of the name.
///
/// ```
/// use unwedge::Key;
///
/// assert_eq!(Key::namespaced("shop", "cart").to_string(), "shop/cart");
/// assert_eq!(Key::from("shop/cart").namespace(), None);
/// ```
// One shared string, "NAMESPACE\0NAME": cheap to clone, and sorted by namespace first.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    /// A key in a namespace. An empty namespace is no namespace.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self([namespace, "\0", name].concat().into())
    }

    /// The namespace, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.parts().0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Sorts before every key, for ranges.
    pub(crate) fn lowest() -> Self {
        Self(Arc::default())
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('\0').unwrap_or_default()
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::namespaced("", name)
    }
}

impl From<&String> for Key {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<String> for Key {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{namespace}/{}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}
