//! Keeps a file on disk for each Note. The disk stands for anything outside the cluster: nothing there can be watched,
//! so it is polled, and nothing there is garbage-collected, so it takes a finalizer.
//!
//! The files go in the folder `NOTES_DIR`, or else in the temporary folder. In a pod, mount a volume there.

use std::{io::ErrorKind, path::PathBuf, process::ExitCode, time::Duration};

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unwedge::{Context, ErrorContext, Events, Operator, Outcome, PolledEach, Reconciler, Result, StatusWriter};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.unwedge.dev", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
#[kube(printcolumn(name = "Path", type_ = "string", json_path = ".status.path"))]
struct NoteSpec {
    text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct NoteStatus {
    path: Option<PathBuf>,
}

struct Notes {
    folder: PathBuf,
    files: PolledEach<PathBuf, Option<Vec<u8>>>,
    status: StatusWriter<Note>,
    events: Events,
}

impl Notes {
    /// By UID, so that it is never a file of anyone else's, nor of an earlier Note of the same name.
    fn path(&self, note: &Note) -> Result<PathBuf> {
        Ok(self.folder.join(format!("note-{}.txt", note.uid().context("it has no UID")?)))
    }
}

impl Reconciler for Notes {
    type Object = Note;

    async fn reconcile(&self, note: &Note, cx: &Context) -> Result<Outcome> {
        let (path, text) = (self.path(note)?, note.spec.text.as_bytes());
        if self.files.get(cx, path.clone()).await?.as_deref() != Some(text) {
            tokio::fs::write(&path, text).await.context(format!("cannot write {}", path.display()))?;
            self.events.normal(cx, "Written", format!("wrote {}", path.display()));
        }
        self.status.set(cx, NoteStatus { path: Some(path) });
        Ok(Outcome::Done)
    }

    async fn finalize(&self, note: &Note, _: &Context) -> Result<Outcome> {
        if_there(tokio::fs::remove_file(self.path(note)?).await).context("cannot remove the file")?;
        Ok(Outcome::Done)
    }
}

fn if_there<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn main() -> ExitCode {
    let mut op = Operator::new("notes");
    op.crd::<Note>();
    op.controller("note", |c| {
        c.conditions(&[]);
        let read = |path| async { Ok(if_there(tokio::fs::read(path).await)?) };
        Notes {
            folder: std::env::var_os("NOTES_DIR").map_or_else(std::env::temp_dir, Into::into),
            files: c.poll_each("files", Duration::from_secs(2), read),
            status: c.status(),
            events: c.events(),
        }
    });
    op.main()
}
