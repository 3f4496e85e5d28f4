//! The example objects that an operator's package keeps in `samples/`.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use kube::api::DynamicObject;

use crate::{ControlPlane, ObjectId, documents};

/// Objects read from files, in an order in which they can be applied.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<(PathBuf, DynamicObject)>);

impl Samples {
    /// Reads one file, or every `.yaml`, `.yml` and `.json` file in a folder and below, in order of name.
    ///
    /// Hidden files and kustomizations are left out. UTF-16 is read if it has a byte order mark.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut samples = Self::default();
        samples.add(path.as_ref())?;
        // The others may need these.
        let is_basis = |kind: &str| matches!(kind, "Namespace" | "CustomResourceDefinition");
        samples.0.sort_by_key(|(_, object)| !object.types.as_ref().is_some_and(|types| is_basis(&types.kind)));
        Ok(samples)
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// [Applies](ControlPlane::apply) them. An error names the file.
    pub async fn apply(&self, plane: &ControlPlane) -> Result<Vec<ObjectId>> {
        let mut applied = Vec::new();
        for (file, object) in &self.0 {
            let ids = plane.apply_objects(std::slice::from_ref(object)).await;
            applied.extend(ids.with_context(|| file.display().to_string())?);
        }
        Ok(applied)
    }

    /// Applies only those that differ from `applied`, and keeps that up to date, also when one of them is refused.
    pub async fn apply_changes(&self, plane: &ControlPlane, applied: &mut Self) -> Result<Vec<ObjectId>> {
        let text = |(_, object): &(PathBuf, DynamicObject)| serde_json::json!(object).to_string();
        let [wanted, present] = [self, applied].map(|samples| samples.0.iter().map(text).collect::<HashSet<_>>());
        applied.0.retain(|sample| wanted.contains(&text(sample)));
        let mut changed = Vec::new();
        for sample in self.0.iter().filter(|sample| !present.contains(&text(sample))) {
            changed.extend(Self(vec![sample.clone()]).apply(plane).await?);
            applied.0.push(sample.clone());
        }
        Ok(changed)
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &DynamicObject> {
        self.0.iter().map(|(_, object)| object)
    }

    /// Adds a copy of the object at `index`, in another namespace.
    pub(crate) fn copy_into(&mut self, index: usize, namespace: &str) {
        let (file, object) = self.0[index].clone();
        self.0.push((file, object.within(namespace)));
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let name = || path.display().to_string();
        if !path.is_dir() {
            let objects = read(path).with_context(name)?;
            self.0.extend(objects.into_iter().map(|object| (path.to_owned(), object)));
            return Ok(());
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.with_context(name)?;
        entries.sort();
        entries.iter().filter(|entry| may_hold_samples(entry)).try_for_each(|entry| self.add(entry))
    }
}

fn may_hold_samples(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_manifest = [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension));
    // A link to a folder could lead round in a circle.
    let is_folder = path.is_dir() && !path.is_symlink();
    !name.starts_with('.') && !name.starts_with("kustomization.") && (is_folder || is_manifest)
}

fn read(file: &Path) -> Result<Vec<DynamicObject>> {
    let bytes = fs::read(file)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    documents::parse(&text)
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    fn object(kind: &str, name: &str) -> String {
        format!(r#"{{"apiVersion": "v1", "kind": "{kind}", "metadata": {{"name": "{name}"}}}}"#)
    }

    #[test]
    fn a_folder_is_read_in_order_with_namespaces_first() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let utf16 = format!("\u{feff}{}", object("Secret", "wide")).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [(_, Vec<u8>); 7] = [
            ("a.YML", object("Secret", "first").into()),
            ("b.yaml", utf16),
            ("more/c.json", object("Namespace", "home").into()),
            ("empty.yaml", Vec::new()),
            ("README.md", "words".into()),
            ("._a.yaml", vec![0, 5]),
            ("kustomization.yaml", "resources: []".into()),
        ];
        fs::create_dir(folder.path().join("more"))?;
        for (name, content) in files {
            fs::write(folder.path().join(name), content)?;
        }
        let names: Vec<_> = Samples::load(&folder)?.objects().map(ResourceExt::name_any).collect();
        assert_eq!(names, ["home", "first", "wide"]);

        fs::write(folder.path().join("latin.yaml"), b"# caf\xe9")?;
        let error = format!("{:#}", Samples::load(&folder).unwrap_err());
        assert!(error.ends_with("latin.yaml: it is not UTF-8 text; save it as UTF-8"), "{error}");
        Ok(())
    }
}
