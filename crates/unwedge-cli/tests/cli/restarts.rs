//! `unwedge dev` while its operator is edited. The package has no dependencies, so that it builds in a moment: its
//! program hands over to one of the examples, and an edit chooses another.

use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use unwedge_testkit::until;

use crate::{
    examples::program,
    harness::{Desk, Run, workspace},
};

/// Edits a Greeting, and waits for the operator to follow.
async fn greet(run: &mut Run<'_>, who: &str) -> Result<()> {
    run.kubectl(&format!(r#"patch greeting world --type=merge -p '{{"spec": {{"who": "{who}"}}}}'"#)).await?;
    until(who, async || Ok(run.kubectl("get configmap world-card -o yaml").await?.contains(who))).await
}

#[tokio::test]
async fn the_cluster_outlasts_edits_compile_errors_and_crashes() -> Result<()> {
    let (desk, greeter, cron) = (Desk::new()?, program("greeter").await?, program("cron").await?);
    for folder in ["shop/src", "shop/samples"] {
        fs::create_dir_all(desk.path().join(folder))?;
    }
    let copy_samples =
        |from: &str, to: &str| fs::copy(workspace().join(from), desk.path().join("shop/samples").join(to));
    // As an editor saves.
    let save = |body: String| -> Result<()> {
        let imports = "use std::{env::args, os::unix::process::CommandExt, process::Command};";
        let draft = desk.file("shop/src/.draft", &format!("{imports} fn main() {{ {body} }}"))?;
        Ok(fs::rename(draft, desk.path().join("shop/src/main.rs"))?)
    };
    let runs = |program| format!(r#"drop(Command::new({program:?}).args(args().skip(1)).arg("--name=shop").exec())"#);
    desk.file("shop/Cargo.toml", "[package]\nname = 'shop'\nedition = '2024'")?;
    copy_samples("examples/greeter/samples/greetings.yaml", "greetings.yaml")?;
    save(runs(&greeter))?;

    let mut run = desk.start(desk.command(&["dev", "-p", "shop"]).current_dir(desk.path().join("shop")))?;
    run.prints("Greeting default/world: done").await?;

    save("no_such_function()".into())?;
    run.prints("The operator runs on.").await?;
    assert!(fs::read_to_string(desk.path().join("stderr"))?.contains("cannot find function `no_such_function`"));
    greet(&mut run, "moon").await?;

    // Another CRD, other rights, and webhooks.
    save(runs(&cron))?;
    run.prints("Installed CustomResourceDefinition tasks.example.unwedge.dev").await?;
    run.prints("Its webhooks are called through").await?;
    copy_samples("examples/cron/samples/tasks.yaml", "tasks.yaml")?;
    run.prints("Task default/backup: done").await?;
    assert!(run.kubectl("get validatingwebhookconfigurations -o name").await?.contains("shop"));

    save(format!(r#"assert!(!args().any(|arg| arg == "run"), "planted"); {}"#, runs(&greeter)))?;
    run.prints("The operator is not running").await?;
    assert!(fs::read_to_string(desk.path().join("stderr"))?.contains("planted"));
    assert_eq!(run.kubectl("get validatingwebhookconfigurations -o name").await?, "");
    run.kubectl("get crd tasks.example.unwedge.dev").await?;

    save(runs(&greeter))?;
    // The sample is not applied again: the card is made anew from the edit.
    run.kubectl("delete configmap world-card").await?;
    until("the card", async || Ok(run.kubectl("get configmap world-card -o yaml").await?.contains("moon"))).await?;
    greet(&mut run, "mars").await?;

    // A crash while it runs.
    let is_greeter = |entry: &fs::DirEntry| {
        let line = String::from_utf8_lossy(&fs::read(entry.path().join("cmdline")).unwrap_or_default()).into_owned();
        line.contains("/greeter\0run\0") && line.contains(&*desk.path().to_string_lossy())
    };
    let process = fs::read_dir("/proc")?.flatten().find(is_greeter).expect("it runs");
    let pid = rustix::process::Pid::from_raw(process.file_name().to_string_lossy().parse()?).expect("a pid");
    rustix::process::kill_process(pid, Signal::KILL)?;
    let complaints = || fs::read_to_string(desk.path().join("stderr"));
    until("the crash to show", async || Ok(complaints()?.contains("shop ended with signal: 9"))).await?;
    assert_eq!(run.kubectl("get greeting world -o jsonpath={.spec.who}").await?, "mars");

    run.signal(Signal::INT)?;
    assert_eq!(run.end().await?.code, Some(130));
    desk.is_left_clean().await
}
