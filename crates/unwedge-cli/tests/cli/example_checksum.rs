use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use anyhow::Result;

use crate::harness::Desk;

const FILE: &str = "\
# Größe
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-settings  # keep
data:
  _example: |
    retries: 3

    mode: fast
";

fn stamped(text: &str) -> String {
    text.replace("metadata:\n", "metadata:\n  annotations:\n    knative.dev/example-checksum: \"cd6f09b7\"\n")
}

#[tokio::test]
async fn a_file_is_stamped_in_place_as_it_was_saved_and_then_passes_the_check() -> Result<()> {
    let desk = Desk::new()?;
    let ways_to_save: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let (file, link) = (desk.file("settings.yaml", "")?, desk.path().join("link.yaml").display().to_string());
    symlink(&file, &link)?;
    fs::set_permissions(&file, Permissions::from_mode(0o640))?;
    for save in ways_to_save {
        fs::write(&file, save(FILE))?;
        let checked = desk.run(&["example-checksum", "--check", &link]).await?;
        let complaint = "link.yaml:6: ConfigMap shop-settings: its checksum is missing, and should be \"cd6f09b7\"";
        assert!(checked.code == Some(1) && checked.stdout.contains(complaint), "{checked:#?}");
        assert_eq!(fs::read(&file)?, save(FILE));

        assert_eq!(desk.run(&["example-checksum", &link]).await?.code, Some(0));
        assert_eq!(fs::read(&file)?, save(&stamped(FILE)));
        assert_eq!(desk.run(&["example-checksum", "--check", &link]).await?.code, Some(0));
    }
    assert!(fs::symlink_metadata(&link)?.is_symlink());
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o640);
    Ok(())
}

#[tokio::test]
async fn a_bad_file_is_named_and_left_alone_and_the_others_are_still_done() -> Result<()> {
    let desk = Desk::new()?;
    let broken_text = format!("{FILE}---\ndata: [\n");
    let (broken, plain) = (desk.file("broken.yaml", &broken_text)?, desk.file("plain.yaml", "kind: Pod\n")?);
    let stale = desk.file("stale.yaml", &stamped(FILE).replace("cd6f09b7", "50242b7f"))?;

    let checked = desk.run(&["example-checksum", "--check", &plain, &stale]).await?;
    assert!(checked.code == Some(1) && checked.stdout.contains("its checksum is \"50242b7f\""), "{checked:#?}");
    assert_eq!(desk.run(&["example-checksum", "--check", &plain]).await?.code, Some(0));

    let ended = desk.run(&["example-checksum", &broken, "absent.yaml", &stale]).await?;
    ended.assert_fails_with("broken.yaml: it is not valid YAML");
    ended.assert_fails_with("absent.yaml: No such file");
    assert_eq!((fs::read_to_string(broken)?, fs::read_to_string(stale)?), (broken_text, stamped(FILE)));
    Ok(())
}
