use anyhow::Result;
use rustix::process::Signal;

use crate::harness::{Desk, workspace};

const GREETING: &str = "
apiVersion: example.unwedge.dev/v1
kind: Greeting
metadata: {name: odd}
spec: {who: you, template: blank}
";

#[tokio::test]
async fn once_settles_the_samples_of_the_package_in_this_folder() -> Result<()> {
    let desk = Desk::new()?;
    let mut command = desk.command(&["dev", "--once"]);
    // The user's own cluster must not be used.
    command.env("KUBECONFIG", desk.file("kubeconfig", "not for the kit")?);
    let ended = desk.start(command.current_dir(workspace().join("examples/tomcat/src")))?.end().await?;
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    for line in
        ["marked as rolled out", "Webapp default/storefront: done", "Webapp default/payroll: waiting: TomcatMissing"]
    {
        assert!(ended.stdout.contains(line), "{ended:#?}");
    }
    desk.is_left_clean().await
}

#[tokio::test]
async fn webhooks_are_wired_up_before_the_samples_are_applied() -> Result<()> {
    let ended = Desk::new()?.run(&["dev", "-p", "cron", "--once", "--flag", "--name=timer"]).await?;
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    for line in ["Its webhooks are called through 127.0.0.1:", "serviceaccount:timer:timer", "2 done, 0 waiting"] {
        assert!(ended.stdout.contains(line), "{ended:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_binding_settles_with_the_rights_that_its_samples_grant() -> Result<()> {
    let ended = Desk::new()?.run(&["dev", "-p", "proxy-binding", "--once"]).await?;
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    assert!(ended.stdout.contains("ProxyBinding default/egress: done"), "{ended:#?}");
    Ok(())
}

#[tokio::test]
async fn once_fails_with_the_reason_and_escapes_what_users_wrote() -> Result<()> {
    let desk = Desk::new()?;
    let sly = GREETING.replace("odd", "sly").replace("blank", r#""a\e[2Jb""#);
    let samples = format!("{GREETING}---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: blank}}}}\n---{sly}");
    let ended = desk.run(&["dev", "-p", "greeter", "--once", "--samples", &desk.file("all.yaml", &samples)?]).await?;
    ended.assert_fails_with("Greeting default/odd: failing: Failed: the template has no key `text`");
    assert_eq!(ended.code, Some(1));
    assert!(ended.stdout.contains(r"ConfigMap a\u{1b}[2Jb") && !ended.stdout.contains('\x1b'), "{ended:#?}");
    Ok(())
}

#[tokio::test]
async fn kubectl_edits_are_followed_until_ctrl_c() -> Result<()> {
    let desk = Desk::new()?;
    let mut run = desk.start(&mut desk.command(&["dev", "-p", "greeter"]))?;
    run.prints("Greeting default/reader: waiting: TemplateMissing").await?;
    run.kubectl("create configmap formal --from-literal=text=Dear").await?;
    run.prints("Greeting default/reader: done").await?;
    run.kubectl("delete greeting reader").await?;
    run.prints("Greeting default/reader: deleted").await?;
    run.kubectl("wait --for=delete --timeout=120s configmap/reader-card").await?;
    run.kubectl("delete crd greetings.example.unwedge.dev").await?;
    run.prints("watch greetings.example.unwedge.dev: failing: TypeMissing").await?;

    run.signal(Signal::INT)?;
    assert_eq!(run.end().await?.code, Some(130));
    desk.is_left_clean().await
}

#[tokio::test]
async fn nothing_outlives_a_sigkill() -> Result<()> {
    let desk = Desk::new()?;
    let mut run = desk.start(&mut desk.command(&["dev", "-p", "greeter"]))?;
    run.prints("Greeting default/world: done").await?;
    for program in ["/etcd ", "/kube-apiserver ", "/kube-controller-manager ", "/greeter "] {
        assert!(desk.processes()?.iter().any(|line| line.contains(program)), "{program} is not seen running");
    }
    run.signal(Signal::KILL)?;
    desk.is_left_clean().await
}

#[tokio::test]
async fn a_bad_sample_is_named_with_its_fault() -> Result<()> {
    let desk = Desk::new()?;
    let cases = [
        ("torn.yaml", "spec: [", "torn.yaml: it is neither YAML nor JSON"),
        ("typo.yml", &GREETING.replace("who", "whom"), "typo.yml: cannot apply Greeting odd: "),
    ];
    for (name, content, complaint) in cases {
        let ended = desk.run(&["dev", "-p", "greeter", "--once", "--samples", &desk.file(name, content)?]).await?;
        ended.assert_fails_with(complaint);
    }
    desk.is_left_clean().await
}

#[tokio::test]
async fn a_wrong_choice_says_what_to_choose() -> Result<()> {
    let desk = Desk::new()?;
    desk.run(&["dev"]).await?.assert_fails_with("several operators; choose one with -p: ");
    desk.run(&["dev", "-p", "greter"]).await?.assert_fails_with("no package greter; its operators are: ");
    desk.run(&["dev", "-p", "unwedge-testkit"]).await?.assert_fails_with("has no program");
    desk.run(&["dev", "-p", "greeter", "--bin", "x"]).await?.assert_fails_with("no program x; it has: greeter");
    desk.run(&["dev", "-p", "greeter", "--samples", "nowhere"]).await?.assert_fails_with("nowhere: No such file");

    let elsewhere = desk.start(desk.command(&["dev"]).current_dir(desk.path()))?;
    elsewhere.end().await?.assert_fails_with("run this in an operator's cargo package");
    let no_servers = desk.start(desk.command(&["dev", "-p", "greeter"]).env("KUBEBUILDER_ASSETS", desk.path()))?;
    no_servers.end().await?.assert_fails_with("there is no etcd in");
    Ok(())
}
