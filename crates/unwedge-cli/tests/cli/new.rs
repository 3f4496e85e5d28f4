//! A build from scratch takes minutes, so the workspace builds and tests the template, as `examples/parcels`. These
//! tests check that `unwedge new` makes the same.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use cargo_metadata::{MetadataCommand, Package};
use tokio::process::Command;

use crate::harness::{Desk, Ended, workspace};

async fn new(desk: &Desk, args: &[&str]) -> Result<Ended> {
    desk.start(desk.command(&["new"]).args(args).current_dir(desk.path()))?.end().await
}

fn package(folder: &Path, name: &str) -> Result<Package> {
    let packages = MetadataCommand::new().current_dir(folder).no_deps().exec()?.packages;
    packages.into_iter().find(|package| package.name == name).context("no such package")
}

#[tokio::test]
async fn it_makes_the_operator_that_the_workspace_tests() -> Result<()> {
    let desk = Desk::new()?;
    // Inside another workspace, and in a folder that is there already.
    desk.file("Cargo.toml", "[workspace]")?;
    let (made, tested) = (desk.path().join("parcels"), workspace().join("examples/parcels"));
    fs::create_dir(&made)?;
    assert_eq!(new(&desk, &["parcels"]).await?.code, Some(0));
    for folder in ["src", "samples", "tests"] {
        for entry in fs::read_dir(tested.join(folder))? {
            let file = Path::new(folder).join(entry?.file_name());
            assert_eq!(fs::read_to_string(made.join(&file))?, fs::read_to_string(tested.join(&file))?);
        }
    }
    assert_eq!(fs::read(made.join("rustfmt.toml"))?, fs::read(workspace().join("rustfmt.toml"))?);

    let (made, tested) = (package(&made, "parcels")?, package(&tested, "parcels")?);
    let needs = |package: &Package| {
        let needs = package.dependencies.iter().map(|it| {
            let place = it.path.as_ref().map_or(it.req.to_string(), |path| path.to_string());
            (it.name.clone(), it.kind, place)
        });
        needs.collect::<Vec<_>>()
    };
    assert_eq!((needs(&made), made.edition, made.rust_version), (needs(&tested), tested.edition, tested.rust_version));
    Ok(())
}

#[tokio::test]
async fn any_name_and_source_give_a_whole_and_formatted_package() -> Result<()> {
    let desk = Desk::new()?;
    let unpacked = desk.path().join("the \"crates\" of parcels");
    for name in ["unwedge", "unwedge-testkit"] {
        let folder = unpacked.join(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
        fs::create_dir_all(folder.join("src"))?;
        fs::write(folder.join("Cargo.toml"), format!("[package]\nname = '{name}'"))?;
        ["Cargo.toml.orig", "src/lib.rs"].iter().try_for_each(|file| fs::write(folder.join(file), ""))?;
    }
    let (longest, url) = ("long-name-".repeat(4) + "12345678", "https://git.invalid/unwedge");
    for (name, flag, place) in [("a", "--git", url), (&longest, "--path", &unpacked.to_string_lossy())] {
        let ended = new(&desk, &[name, flag, place]).await?;
        assert_eq!(ended.code, Some(0), "{ended:#?}");
        let folder = desk.path().join(name);
        for ours in package(&folder, name)?.dependencies.iter().filter(|it| it.name.starts_with("unwedge")) {
            let is_by_git = ours.source.as_ref().is_some_and(|source| source.repr == format!("git+{url}"));
            assert!(is_by_git || ours.path.as_ref().is_some_and(|path| path.starts_with(place)), "{ours:?}");
        }
        let read = |file| fs::read_to_string(folder.join(file));
        assert_eq!(read("Cargo.toml")?.contains("[patch.crates-io]"), flag == "--path");
        assert_eq!(read("Dockerfile")?.contains("--from=unwedge"), read("README.md")?.contains("--build-context"));
        for file in ["Cargo.toml", "Dockerfile", "README.md", "samples/gifts.yaml", "src/api.rs", "tests/labels.rs"] {
            let text = read(file)?.replace("of parcels", "");
            assert!(!text.contains("{{") && !text.contains("parcels"), "{text}");
        }
        let formatted = Command::new(env!("CARGO")).args(["fmt", "--check"]).current_dir(&folder).output().await?;
        assert!(formatted.status.success(), "{formatted:?}");
    }
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_and_nothing_is_written() -> Result<()> {
    let desk = Desk::new()?;
    fs::create_dir(desk.path().join("used"))?;
    let (kept, too_long) = (desk.file("used/.notes", "mine")?, "a".repeat(49));
    for name in ["", "Shop", "my_shop", "1shop", "shop-", "../shop", "caf\u{e9}", &too_long] {
        new(&desk, &[name]).await?.assert_fails_with("lower-case letters, digits and inner dashes");
    }
    for (args, complaint) in [
        (&["kube"][..], "try kube-operator"),
        (&["admin"], "every cluster has"),
        (&["build"], "Rust keeps that name"),
        (&["used"], "the folder used is not empty"),
        (&["stdout"], "cannot use stdout as a folder"),
        (&["shop", "--git=git@git.invalid:unwedge"], "ssh://git@HOST/PATH"),
        (&["shop", "--git=https://me:word@git.invalid/unwedge"], "credential helper"),
        (&["shop", "--git=https://token@git.invalid/unwedge"], "credential helper"),
        (&["shop", "--path=nowhere"], "cannot find nowhere"),
        (&["shop", "--path=used"], "used is no checkout of unwedge"),
        (&["shop", "--path=used", "--git=file:///unwedge"], "cannot be used with"),
    ] {
        new(&desk, args).await?.assert_fails_with(complaint);
    }
    assert_eq!((fs::read_dir(desk.path().join("used"))?.count(), fs::read_to_string(kept)?), (1, "mine".into()));
    assert!(!desk.path().join("shop").exists());
    Ok(())
}
