//! Reads lists in a status, which whoever may edit the object can fill with anything that the schema allows.
//!
//! An entry that does not fit is read as a stand-in that the manager never wants, so it gets written over.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use super::{Condition, ResourceStatus};

pub fn conditions<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Condition>, D::Error> {
    each(list, |error| Condition {
        type_: "Unreadable".into(),
        status: "Unknown".into(),
        reason: "Unreadable".into(),
        message: error.to_string(),
        last_transition_time: Time(Timestamp::UNIX_EPOCH),
        observed_generation: None,
    })
}

pub fn resources<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<ResourceStatus>, D::Error> {
    each(list, |_| ResourceStatus::default())
}

fn each<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    list: D,
    stand_in: fn(serde_json::Error) -> T,
) -> Result<Vec<T>, D::Error> {
    let entries = Vec::<Value>::deserialize(list)?.into_iter();
    Ok(entries.map(|entry| serde_json::from_value(entry).unwrap_or_else(stand_in)).collect())
}
