//! Conversion between the versions of a custom type. No I/O.

mod schema;

use std::{borrow::Cow, marker::PhantomData};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use self::schema::StandIn;
use super::{
    request::read_review,
    server::{Answer, Call, Endpoint},
};
use crate::{
    bounds::CustomType,
    error::{Error, Result, reason},
    json::{
        decode, explain,
        scan::{Stop, text},
    },
};

/// The framework keeps these in the status of each version, whether or not its Rust type has them.
const KEPT_STATUS: [&str; 2] = ["conditions", "observedGeneration"];

type Convert = Box<dyn Fn(&Value) -> Result<Value> + Send + Sync>;

/// All versions of a custom type, and how each turns into one of them, the *hub*, and back.
///
/// Convert and never validate: one object that fails blocks every list of its type. Keep what a version has no field
/// for in an annotation. The rest of the metadata is carried over for you.
///
/// Take any text and any number: for a server-side apply, required fields may hold stand-ins such as `""` and `0`.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # mod v1 { use super::*;
/// # #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v1", kind = "Timer")]
/// # pub struct TimerSpec { pub seconds: u32 } }
/// # mod v2 { use super::*;
/// # #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v2", kind = "Timer")]
/// # pub struct TimerSpec { pub delay_seconds: u32 } }
/// # fn main() {
/// use unwedge::webhook::Conversion;
///
/// let up = |old: v1::Timer| Ok(v2::Timer { metadata: old.metadata, spec: v2::TimerSpec { delay_seconds: old.spec.seconds } });
/// let down = |new: v2::Timer| Ok(v1::Timer { metadata: new.metadata, spec: v1::TimerSpec { seconds: new.spec.delay_seconds } });
/// unwedge::Operator::new("timers").conversion(Conversion::hub::<v2::Timer>().version(up, down));
/// # }
/// ```
pub struct Conversion {
    /// The hub is first.
    versions: Vec<Version>,
    stored: String,
}

struct Version {
    api_version: String,
    crd: CustomResourceDefinition,
    /// Null if it has none. It lets in whatever is carried over.
    schema: Value,
    /// To the hub and back. None for the hub.
    ways: Option<(Convert, Convert)>,
}

/// A [`Conversion`] that is being declared, with `H` as its hub.
#[must_use]
pub struct Hub<H>(Conversion, PhantomData<fn() -> H>);

impl<H> From<Hub<H>> for Conversion {
    fn from(hub: Hub<H>) -> Self {
        hub.0
    }
}

impl<H: Serialize + DeserializeOwned> Hub<H> {
    /// Adds a version, with its way `up` to the hub and `down` from it.
    pub fn version<V: CustomType + Serialize + DeserializeOwned>(
        mut self,
        up: impl Fn(V) -> Result<H> + Send + Sync + 'static,
        down: impl Fn(H) -> Result<V> + Send + Sync + 'static,
    ) -> Self {
        self.0.versions.push(Version::of::<V>(Some((untyped(up), untyped(down)))));
        self
    }

    /// The version that the API server stores. The default is the hub.
    pub fn stored_as<V: CustomType>(mut self) -> Self {
        self.0.stored = V::api_resource().version;
        self
    }
}

fn untyped<A: DeserializeOwned, B: Serialize>(convert: impl Fn(A) -> Result<B> + Send + Sync + 'static) -> Convert {
    Box::new(move |object| {
        // By way of text, for the path of a field that does not fit.
        let typed = decode(&serde_json::to_vec(object)?).map_err(|(path, error)| {
            Error::internal(format!("cannot decode {path}: {}", explain(&error, false))).reason(reason::UNDECODABLE)
        })?;
        Ok(serde_json::to_value(convert(typed)?)?)
    })
}

impl Version {
    fn of<V: CustomType>(ways: Option<(Convert, Convert)>) -> Self {
        let crd = V::crd();
        let mut schema =
            json!(crd.spec.versions.first().and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref()));
        if schema["properties"].is_object() {
            let fields = &mut schema["properties"];
            (fields["apiVersion"], fields["kind"]) = (true.into(), true.into());
            fields["metadata"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            KEPT_STATUS.into_iter().for_each(|name| fields["status"]["properties"][name] = true.into());
            schema["required"] = schema::required(&schema).chain(["metadata"]).collect();
        }
        Self { api_version: V::api_resource().api_version, crd, schema, ways }
    }

    fn convert(&self, object: &Value, to: &Self) -> Result<Value> {
        let mut converted = Cow::Borrowed(object);
        for way in self.ways.iter().map(|(up, _)| up).chain(to.ways.iter().map(|(_, down)| down)) {
            converted = Cow::Owned(carry_over(&converted, way(&converted)?)?);
        }
        let mut converted = converted.into_owned();
        schema::drop_nulls(&to.schema, &mut converted);
        Ok(converted)
    }
}

impl Conversion {
    /// Starts with the hub, which is usually the version that the controllers use.
    pub fn hub<H: CustomType>() -> Hub<H> {
        Hub(Self { versions: vec![Version::of::<H>(None)], stored: H::api_resource().version }, PhantomData)
    }

    /// The `apiVersion` of each version, the hub's first.
    pub fn api_versions(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().map(|version| &*version.api_version)
    }

    /// One definition that has all the versions.
    pub fn crd(&self) -> Result<CustomResourceDefinition> {
        let mut seen = foldhash::HashSet::default();
        if let Some(twice) = self.api_versions().find(|version| !seen.insert(*version)) {
            return Err(Error::internal(format!("a conversion has {twice} twice")).fix("the hub needs no Hub::version"));
        }
        let crds = self.versions.iter().map(|version| version.crd.clone()).collect();
        kube::core::crd::merge_crds(crds, &self.stored).map_err(|error| {
            let error = Error::internal(error).within(format!("the versions of {} do not agree", self.name()));
            error.fix("give all the same group, names and scope, and store one of them")
        })
    }

    /// Converts one object, as a call would.
    pub fn convert(&self, object: &Value, api_version: &str) -> Result<Value> {
        let find = |wanted: &str| {
            let found = self.versions.iter().find(|version| version.api_version == wanted);
            found.ok_or_else(|| Error::internal(format!("{} have no version {wanted:?}", self.name())))
        };
        let (from, to) = (find(object["apiVersion"].as_str().unwrap_or_default())?, find(api_version)?);
        if from.api_version == to.api_version {
            return Ok(object.clone());
        }
        // Even a read must not drop it: each write in another version starts with one, and stores what comes of it.
        if let Some(path) = schema::unknown_field(&from.schema, object) {
            let message = format!("{} would be lost, since this build of the operator lacks it", &path[1..]);
            let fix = "let the rollout finish, or run the build that the CRD came with";
            return Err(Error::internal(message).reason(reason::UNDECODABLE).fix(fix));
        }
        // To find what an apply removes, the API server converts the object less the applier's fields, required or not.
        let mut low = object.clone();
        if !StandIn::Low.complete(&from.schema, &mut low) {
            return from.convert(object, to);
        }
        let mut high = object.clone();
        StandIn::High.complete(&from.schema, &mut high);
        Ok(schema::common(from.convert(&low, to)?, &from.convert(&high, to)?).unwrap_or_default())
    }

    pub(crate) fn name(&self) -> &str {
        self.versions.first().and_then(|hub| hub.crd.metadata.name.as_deref()).unwrap_or_default()
    }

    async fn review(&self, call: &Call<'_>) -> Result<Answer> {
        let (mut api_version, mut uid, mut wanted, mut objects) = <(Cow<str>, Cow<str>, Cow<str>, &[u8])>::default();
        let read = read_review(&call.body, "ConversionReview", &mut api_version, |name, value| match name {
            b"\"uid\"" => uid = text(value),
            b"\"desiredAPIVersion\"" => wanted = text(value),
            b"\"objects\"" => objects = value,
            _ => {}
        });
        if let Some(why) = read.err().or(uid.is_empty().then_some(Stop::Bad("it has no request with a uid"))) {
            return Ok(Answer::malformed(&why));
        }
        let Ok(objects) = serde_json::from_slice::<Option<Vec<&RawValue>>>(objects) else {
            return Ok(Answer::malformed(&Stop::Bad("it has no list of objects")));
        };
        let mut body = format!(
            r#"{{"apiVersion":{},"kind":"ConversionReview","response":{{"uid":{},"result":{{"status":"Success"}},"convertedObjects":["#,
            json!(api_version), json!(uid)
        ).into_bytes();
        // One at a time, so that a long list is never held decoded, and other calls get their turns.
        for (at, object) in objects.into_iter().flatten().enumerate() {
            let Ok(object @ Value::Object(_)) = serde_json::from_str(object.get()) else {
                return Ok(Answer::malformed(&Stop::Bad("one of its objects is malformed, or nested too deeply")));
            };
            let converted = self.convert(&object, &wanted).map_err(|error| {
                let part = |name| object["metadata"][name].as_str().unwrap_or_default();
                error.within(format!(
                    "cannot convert {} to {wanted}",
                    crate::Key::namespaced(part("namespace"), part("name"))
                ))
            })?;
            body.extend((at > 0).then_some(b','));
            serde_json::to_writer(&mut body, &converted)?;
            tokio::task::consume_budget().await;
        }
        body.extend(b"]}}");
        Ok(Answer::json(body))
    }
}

fn carry_over(from: &Value, mut to: Value) -> Result<Value> {
    let fields = to.as_object_mut().ok_or_else(|| Error::internal("a version is not encoded as an object"))?;
    let mut metadata = from["metadata"].as_object().cloned().unwrap_or_default();
    let edited = fields.remove("metadata").unwrap_or_default();
    // Metadata that was made afresh says nothing of the labels and annotations that there were.
    let is_carried = edited["name"] == from["metadata"]["name"] && edited["uid"] == from["metadata"]["uid"];
    for name in ["labels", "annotations"] {
        let mut map =
            metadata.remove(name).filter(|_| !is_carried).and_then(|map| map.as_object().cloned()).unwrap_or_default();
        map.extend(edited[name].as_object().cloned().unwrap_or_default());
        metadata.extend((!map.is_empty()).then(|| (name.into(), map.into())));
    }
    fields.insert("metadata".into(), metadata.into());
    for (name, kept) in KEPT_STATUS.into_iter().filter_map(|name| Some((name, from["status"].get(name)?))) {
        if (to["status"].is_null() || to["status"].is_object()) && to["status"][name].is_null() {
            to["status"][name] = kept.clone();
        }
    }
    Ok(to)
}

impl Endpoint for Conversion {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Answer>> {
        self.review(call).boxed()
    }
}
