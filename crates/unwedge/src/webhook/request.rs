//! An AdmissionReview, borrowed from the body of its call. No I/O.

use std::{borrow::Cow, marker::PhantomData, time::Duration};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::{GroupVersionKind, GroupVersionResource};
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, Result, reason},
    json::{
        decode, explain,
        scan::{self, Cursor, Stop, text},
    },
};

/// What a request does to its object. A patch is a creation or an update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// There is no old object, and the name may be empty.
    #[default]
    Create,
    /// There is an old object.
    Update,
    /// The object is the one that is to go.
    Delete,
    /// An exec, attach, port-forward or proxy. The object holds its options.
    Connect,
}

impl Operation {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// The parts of a review. Those that are bytes are JSON that nobody has looked into, and empty if absent.
#[derive(Debug, Default)]
pub(super) struct Review<'a> {
    pub api_version: Cow<'a, str>,
    pub uid: Cow<'a, str>,
    pub operation: Operation,
    pub name: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    subresource: Cow<'a, str>,
    is_dry_run: bool,
    pub kind: &'a [u8],
    resource: &'a [u8],
    user: &'a [u8],
    pub object: &'a [u8],
    old_object: &'a [u8],
}

impl<'a> Review<'a> {
    pub fn read(body: &'a [u8]) -> scan::Result<Self> {
        let (mut review, mut operation) = (Self::default(), Cow::default());
        read_review(body, "AdmissionReview", &mut review.api_version, |name, value| match name {
            b"\"uid\"" => review.uid = text(value),
            b"\"operation\"" => operation = text(value),
            b"\"name\"" => review.name = text(value),
            b"\"namespace\"" => review.namespace = text(value),
            b"\"subResource\"" => review.subresource = text(value),
            b"\"dryRun\"" => review.is_dry_run = value == b"true",
            b"\"kind\"" => review.kind = value,
            b"\"resource\"" => review.resource = value,
            b"\"userInfo\"" => review.user = value,
            b"\"object\"" if value != b"null" => review.object = value,
            b"\"oldObject\"" if value != b"null" => review.old_object = value,
            _ => {}
        })?;
        let operations = [Operation::Create, Operation::Update, Operation::Delete, Operation::Connect];
        let known = operations.into_iter().find(|known| known.word() == operation);
        review.operation = known
            .filter(|_| !review.uid.is_empty())
            .ok_or(Stop::Bad("it has no request with a uid and an operation"))?;
        Ok(review)
    }

    /// Fails with the path of the field, and what is wrong with it.
    fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Unfit> {
        let is_secret = || member(self.kind, "kind") == "Secret";
        decode(json).map_err(|(path, error)| Unfit { path, detail: explain(&error, is_secret()) })
    }
}

/// Calls `each` with each name and value of a review's `request`.
pub(super) fn read_review<'a>(
    body: &'a [u8],
    kind: &str,
    api_version: &mut Cow<'a, str>,
    mut each: impl FnMut(&'a [u8], &'a [u8]),
) -> scan::Result<()> {
    let (mut cursor, mut is_that_kind) = (Cursor(body), false);
    cursor.members(|name, cursor| {
        match name {
            b"\"request\"" => cursor.members(|name, cursor| cursor.value().map(|value| each(name, value)))?,
            b"\"apiVersion\"" => *api_version = text(cursor.value()?),
            b"\"kind\"" => is_that_kind = text(cursor.value()?) == kind,
            _ => drop(cursor.value()?),
        }
        Ok(())
    })?;
    match (is_that_kind, cursor.0.trim_ascii().is_empty()) {
        (false, _) => Err(Stop::Bad("it is not the kind of review that this path answers")),
        (_, false) => Err(Stop::Bad("something follows the review")),
        _ => Ok(()),
    }
}

/// The text of one member of an object; empty if there is none.
pub(super) fn member<'a>(object: &'a [u8], wanted: &str) -> Cow<'a, str> {
    let mut found = Cow::default();
    let read = Cursor(object).members(|name, cursor| {
        let value = cursor.value()?;
        if text(name) == wanted {
            found = text(value);
        }
        Ok(())
    });
    read.map(|()| found).unwrap_or_default()
}

/// The object that is being admitted does not fit the handler's type.
#[derive(Debug, thiserror::Error)]
#[error("cannot decode the object at {path}: {detail}")]
pub(super) struct Unfit {
    pub path: String,
    pub detail: String,
}

/// One request that awaits admission. Nothing of it is decoded until it is asked for.
///
/// `T` may be a struct with only the fields that are needed, or `DynamicObject` for a type known only at run time.
pub struct Request<'a, T> {
    pub(super) review: &'a Review<'a>,
    cache_age: Duration,
    _type: PhantomData<fn() -> T>,
}

impl<'a, T> Request<'a, T> {
    pub(super) fn new(review: &'a Review<'a>, cache_age: Duration) -> Self {
        Self { review, cache_age, _type: PhantomData }
    }

    /// What it does.
    pub fn operation(&self) -> Operation {
        self.review.operation
    }

    /// The object's name. It is empty if the server has yet to generate it.
    pub fn name(&self) -> &str {
        &self.review.name
    }

    /// The object's namespace. For a Namespace, the server gives its own name.
    pub fn namespace(&self) -> Option<&str> {
        Some(&*self.review.namespace).filter(|namespace| !namespace.is_empty())
    }

    /// The subresource, such as `status`, if the request is for one.
    pub fn subresource(&self) -> Option<&str> {
        Some(&*self.review.subresource).filter(|subresource| !subresource.is_empty())
    }

    /// The object's kind.
    pub fn kind(&self) -> GroupVersionKind {
        let [group, version, kind] = ["group", "version", "kind"].map(|name| member(self.review.kind, name));
        GroupVersionKind::gvk(&group, &version, &kind)
    }

    /// The resource that the request is for.
    pub fn resource(&self) -> GroupVersionResource {
        let [group, version, plural] = ["group", "version", "resource"].map(|name| member(self.review.resource, name));
        GroupVersionResource::gvr(&group, &version, &plural)
    }

    /// Whether nothing will be stored. Even if not, a later check may still refuse the object.
    pub fn is_dry_run(&self) -> bool {
        self.review.is_dry_run
    }

    /// Who makes the request.
    #[track_caller]
    pub fn user(&self) -> Result<UserInfo> {
        Ok(serde_json::from_slice(self.review.user)?)
    }

    /// How long ago the API server was last heard on the watch of the handler's oldest cache. While all is well, it is
    /// up to the 5 s between two pings. It is zero for a handler with no cache.
    pub fn cache_age(&self) -> Duration {
        self.cache_age
    }
}

impl<T: DeserializeOwned> Request<'_, T> {
    /// Decodes the object as it is to be, or for a deletion as it is.
    ///
    /// With `?`, one that does not fit `T` is denied with the path of its field, unless the hook fails open.
    #[track_caller]
    pub fn object(&self) -> Result<T> {
        let is_deletion = self.operation() == Operation::Delete;
        match self.review.decode(if is_deletion { self.review.old_object } else { self.review.object }) {
            Ok(object) => Ok(object),
            Err(unfit) => Err(Error::new(unfit).reason(reason::UNDECODABLE)),
        }
    }

    /// Decodes the object as it is stored, if this is an update.
    ///
    /// With `?`, one that does not fit `T` can never be updated, so use `.ok()` if that must be a way to mend it.
    #[track_caller]
    pub fn old_object(&self) -> Result<Option<T>> {
        match (self.operation() == Operation::Update).then(|| self.review.decode(self.review.old_object)) {
            None => Ok(None),
            Some(Ok(object)) => Ok(Some(object)),
            Some(Err(Unfit { path, detail })) => {
                Err(Error::new(format!("cannot decode the stored object at {path}: {detail}"))
                    .reason(reason::UNDECODABLE))
            }
        }
    }
}
