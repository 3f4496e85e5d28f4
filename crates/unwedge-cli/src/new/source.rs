//! Where a new operator gets the unwedge crates. They are not published, so a bare name could fetch a stranger's.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde_json::json;

pub enum Source {
    Git {
        url: Url,
        commit: Option<String>,
    },
    /// `root` holds all that the two crates need.
    Folder {
        root: PathBuf,
        library: PathBuf,
        kit: PathBuf,
    },
}

impl Source {
    pub fn git(url: &str, commit: Option<&str>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "https" | "http" | "ssh" | "git" | "file"));
        let url = url.context("cargo needs a whole URL: https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH")?;
        // Over HTTP, a user name alone is usually a token.
        let has_secret = url.password().is_some() || (url.scheme().starts_with("http") && !url.username().is_empty());
        ensure!(!has_secret, "the URL's credentials would go into Cargo.toml; use git's credential helper");
        Ok(Self::Git { url, commit: commit.map(Into::into) })
    }

    /// `folder` is a checkout, a folder of unpacked crates, or one of the crates in either.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let folder = folder.canonicalize().with_context(|| format!("cannot find {shown}"))?;
        let is_text = folder.to_str().is_some_and(|text| !text.contains(char::is_control));
        ensure!(is_text, "Cargo.toml cannot hold the path {}; rename that folder", folder.display());
        let layouts = [("crates/", ""), ("", concat!("-", env!("CARGO_PKG_VERSION")))];
        let found = folder.ancestors().take(3).flat_map(|root| layouts.map(|layout| (root, layout))).find_map(
            |(root, (before, after))| {
                let [library, kit] = ["unwedge", "unwedge-testkit"].map(|it| root.join(format!("{before}{it}{after}")));
                let is_whole = [&library, &kit].iter().all(|folder| folder.join("Cargo.toml").is_file());
                is_whole.then(|| Self::Folder { root: root.into(), library, kit })
            },
        );
        found.with_context(|| {
            let version = env!("CARGO_PKG_VERSION");
            format!("{shown} is no checkout of unwedge, nor holds unwedge-{version} and unwedge-testkit-{version}")
        })
    }

    /// The template's blanks, and what goes into each. A JSON string is a TOML string too.
    pub fn blanks(&self) -> [(&'static str, String); 5] {
        let [library, kit] = match self {
            Self::Git { url, commit } => {
                let pin = commit.as_ref().map(|commit| format!(", rev = {}", json!(commit))).unwrap_or_default();
                [(); 2].map(|()| format!("{{ git = {}{pin} }}", json!(url.as_str())))
            }
            Self::Folder { library, kit, .. } => [library, kit].map(|path| format!("{{ path = {} }}", json!(path))),
        };
        let is_packaged = matches!(self, Self::Folder { kit, .. } if kit.join("Cargo.toml.orig").exists());
        let patch = format!(
            "\n# The packaged test kit asks for the library by name.\n[patch.crates-io]\nunwedge = {library}\n"
        );
        let (copy, context) = self.local_folder().map_or_else(Default::default, |folder| {
            let why = "# Cargo.toml takes unwedge from a folder outside this one.";
            let context = shlex::try_quote(&folder).unwrap_or_default();
            let copy = format!("{why}\nCOPY --from=unwedge [\".\", {}]\n", json!(folder.replace('$', "\\$")));
            (copy, format!(" --build-context unwedge={context}"))
        });
        [
            ("{{library}}", library),
            ("{{kit}}", kit),
            ("{{patch}}\n", if is_packaged { patch } else { String::new() }),
            ("{{copy}}\n", copy),
            ("{{context}}", context),
        ]
    }

    /// What a build in a container cannot fetch.
    fn local_folder(&self) -> Option<String> {
        let folder = match self {
            Self::Git { url, .. } => url.to_file_path().ok().filter(|_| url.scheme() == "file")?,
            Self::Folder { root, .. } => root.clone(),
        };
        folder.to_str().filter(|text| !text.contains(char::is_control)).map(Into::into)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Git { url, .. } => url.fmt(f),
            Self::Folder { root, .. } => root.display().fmt(f),
        }
    }
}
