use anyhow::Result;
use tokio::process::Command;

use crate::harness::Desk;

#[tokio::test]
async fn bash_completes_commands_and_flags() -> Result<()> {
    let desk = Desk::new()?;
    let script = desk.file("script", &desk.run(&["completion", "bash"]).await?.stdout)?;
    let ask = r#"source "$0"; COMP_WORDS=(unwedge dev --on); COMP_CWORD=2; _unwedge unwedge --on dev; echo "${COMPREPLY[@]}""#;
    assert_eq!(Command::new("bash").args(["-c", ask, &script]).output().await?.stdout, b"--once\n");
    desk.run(&["completion", "csh"]).await?.assert_fails_with("zsh");
    Ok(())
}

#[tokio::test]
async fn kubectl_is_told_of_commands_flags_and_values() -> Result<()> {
    for (words, expected) in [
        (&["st"][..], "status :4"),
        (&["why", "--request-t"], "--request-timeout :4"),
        (&["status", "-o", ""], "text json :4"),
        (&["status", "--output=j"], "json :4"),
        (&["status", "--kubeconfig", ""], ":0"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_kubectl_complete-unwedge")).args(words).output().await?;
        let answer = String::from_utf8(output.stdout)?;
        assert_eq!(answer.lines().flat_map(|line| line.split('\t').next()).collect::<Vec<_>>().join(" "), expected);
    }
    Ok(())
}
