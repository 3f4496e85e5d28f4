//! The two versions of a Task, and the conversion between them.

use kube::ResourceExt;
use unwedge::{Result, webhook::Conversion};

pub mod v1 {
    /// A command that runs daily, on the hour.
    #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[kube(group = "example.unwedge.dev", version = "v1", kind = "Task", namespaced)]
    pub struct TaskSpec {
        pub command: String,
        pub hour: u8,
        pub zone: Option<String>,
    }
}

pub mod v2 {
    /// A command that runs daily.
    #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[kube(group = "example.unwedge.dev", version = "v2", kind = "Task", namespaced)]
    pub struct TaskSpec {
        pub command: String,
        pub schedule: Schedule,
    }

    #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    pub struct Schedule {
        pub hour: u8,
        #[serde(default)]
        pub minute: u8,
        pub zone: Option<String>,
    }
}

/// v1 has no field for it.
const MINUTE: &str = "example.unwedge.dev/minute";

pub fn conversion() -> Conversion {
    Conversion::hub::<v2::Task>().version(up, down).stored_as::<v1::Task>().into()
}

fn up(mut task: v1::Task) -> Result<v2::Task> {
    // Anyone can edit an annotation, and an error here would block every list of Tasks.
    let minute = task.annotations_mut().remove(MINUTE).and_then(|minute| minute.parse().ok()).unwrap_or(0);
    let v1::TaskSpec { command, hour, zone } = task.spec;
    Ok(v2::Task {
        metadata: task.metadata,
        spec: v2::TaskSpec { command, schedule: v2::Schedule { hour, minute, zone } },
    })
}

fn down(task: v2::Task) -> Result<v1::Task> {
    let v2::TaskSpec { command, schedule: v2::Schedule { hour, minute, zone } } = task.spec;
    let mut task = v1::Task { metadata: task.metadata, spec: v1::TaskSpec { command, hour, zone } };
    // One that was written by hand would otherwise become a minute that no validator has seen.
    task.annotations_mut().remove(MINUTE);
    if minute != 0 {
        task.annotations_mut().insert(MINUTE.into(), minute.to_string());
    }
    Ok(task)
}
