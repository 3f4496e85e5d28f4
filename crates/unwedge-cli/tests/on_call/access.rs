use anyhow::Result;
use unwedge_testkit::Endpoint;

use crate::rig::*;

#[tokio::test]
async fn connection_flags_work_and_no_token_goes_where_it_was_not_sent() -> Result<()> {
    let operator = greeter().await?.secure_metrics().start().await?;
    let (plane, token) = (operator.plane(), operator.observer_token().await?);
    let (admin, bare) = (Cli(plane.kubeconfig()), Cli::without_cluster());
    admin.comes_to_say("status", 0, &["fine"]).await?;

    bare.run("status").await?.is(1, &["no cluster is set"])?;
    bare.run(&format!("status --kubeconfig {}", plane.kubeconfig().display())).await?.is(0, &["fine"])?;
    for flag in ["--context", "--cluster", "--user", "--kubeconfig"] {
        admin.run(&format!("status {flag} nonesuch")).await?.is(1, &["nonesuch"])?;
    }
    admin.run("status --as ann").await?.is(1, &[r#"User "ann" cannot list"#, "-n asks for one"])?;
    admin.run("status --as ann --as-group system:masters").await?.is(0, &["fine"])?;
    admin.run("status --token wrong").await?.is(1, &["does not accept your credentials"])?;

    // With the right to read summaries and no more, an operator that has none would be missed.
    let grant = async |name: &str, resources: &str| {
        let role = ["-n=greeter", "create", "role", name, "--verb=list", "--resource", resources];
        plane.kubectl(role).await?;
        let account = "--serviceaccount=greeter:greeter-observer";
        plane.kubectl(["-n=greeter", "create", "rolebinding", name, "--role", name, account]).await
    };
    let direct = format!("status -n greeter --server {} --token {token}", plane.address());
    let trusting = format!("{direct} --certificate-authority {}", plane.ca_file().display());
    grant("summaries", "leases").await?;
    bare.comes_to_say(&trusting, 1, &["greeter/greeter: fine", "Unknown: An operator with no summary"]).await?;
    grant("installs", "roles,deployments").await?;
    bare.comes_to_say(&trusting, 0, &["fine"]).await?;
    bare.run(&direct).await?.is(1, &["error"])?;
    bare.run(&format!("{direct} --insecure-skip-tls-verify")).await?.is(0, &["fine"])?;

    let [secured, local, probes] =
        [Endpoint::Metrics, Endpoint::Local, Endpoint::Probes].map(|it| operator.url(it, ""));
    let (secured, local, probes) = (secured?, local?, probes?);
    let observer = Cli(plane.kubeconfig_for("greeter", "greeter-observer").await?);
    bare.run(&format!("status --url {local}")).await?.is(0, &["greeter: fine"])?;
    bare.run(&format!("status --url {probes}")).await?.is(1, &["not that of its probes"])?;
    bare.run(&format!("status --url {local} --url-token {token}")).await?.is(1, &["only over TLS"])?;
    bare.run(&format!("status --url {}", secured.replace("https", "http"))).await?.is(1, &["needs https://"])?;
    let ask = format!("status --url {secured} --url-insecure");
    observer.run(&format!("{ask} --token {token}")).await?.is(1, &["401", "--url-token"])?;
    bare.comes_to_say(&format!("{ask} --url-token {token}"), 0, &["greeter: fine"]).await?;
    bare.run(&format!("status --url {secured} --url-token {token}")).await?.is(1, &["--url-insecure"])?;
    Ok(())
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() -> Result<()> {
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    for command in ["status", "why pod/x"] {
        for flag in ["--server", "--url"] {
            let line = format!("{command} --request-timeout 200ms {flag} http://{}", silent.local_addr()?);
            Cli::without_cluster().run(&line).await?.is(1, &["no answer within 200ms"])?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn bad_arguments_are_named() -> Result<()> {
    let cases = [
        ("why shop", 1, "KIND/NAME"),
        ("why tomcat/", 1, "KIND/NAME"),
        ("why pod/a?b", 1, "cannot be a name"),
        ("status -n a/b", 2, "cannot be a name"),
        ("status --request-timeout soon", 2, "with its unit"),
        ("status --url-token x", 2, "--url"),
    ];
    for (line, code, complaint) in cases {
        Cli::without_cluster().run(line).await?.is(code, &[complaint])?;
    }
    Ok(())
}
