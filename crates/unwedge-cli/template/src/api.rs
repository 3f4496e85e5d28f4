use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something to send. These comments become the descriptions in the CRD.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "parcels.example.com")]
#[kube(version = "v1alpha1", kind = "Parcel", namespaced, status = "ParcelStatus")]
#[serde(rename_all = "camelCase")]
pub struct ParcelSpec {
    /// Who gets it.
    pub to: String,
    /// Its weight.
    #[schemars(range(min = 1))]
    pub grams: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParcelStatus {
    /// The ConfigMap that holds its label.
    pub label: Option<String>,
}
