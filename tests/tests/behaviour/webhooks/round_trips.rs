use unwedge::{Error, webhook::Conversion};
use unwedge_testkit::checks::conversion::round_trips;

macro_rules! version {
    ($module:ident, $name:literal, $spec:tt) => {
        mod $module {
            #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            #[kube(group = "test.unwedge.dev", version = $name, kind = "Roster")]
            pub struct RosterSpec $spec
        }
    };
}
version!(v1, "v1", { pub names: String });
version!(v2, "v2", { pub names: Vec<String> });

/// What the check says of a conversion that writes a list as text in this way.
fn verdict(join: fn(&[String]) -> String, split: fn(&str) -> Option<Vec<String>>, samples: &str) -> String {
    let up = move |old: v1::Roster| {
        let names = split(&old.spec.names).ok_or_else(|| Error::new("these are no names"))?;
        Ok(v2::Roster { metadata: old.metadata, spec: v2::RosterSpec { names } })
    };
    let down = move |new: v2::Roster| Ok(v1::Roster::new("", v1::RosterSpec { names: join(&new.spec.names) }));
    let conversion = Conversion::hub::<v2::Roster>().version(up, down).into();
    round_trips(&conversion, samples).err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn the_round_trip_check_finds_losses_that_no_sample_shows() {
    let sample = "{apiVersion: test.unwedge.dev/v2, kind: Roster, metadata: {name: r}, spec: {names: [ada, bo]}}";
    let (join, split) =
        (|names: &[String]| names.join(","), |text: &str| Some(text.split(',').map(String::from).collect()));
    let lossy = verdict(join, split, sample);
    assert!(lossy.contains("spec.names turns from") && lossy.contains("made-up"), "{lossy}");
    let first_only = verdict(|names| names.first().cloned().unwrap_or_default(), split, sample);
    assert!(first_only.contains(r#"spec.names turns from ["ada","bo"] into ["ada"]"#), "{first_only}");
    let strict = verdict(|names| serde_json::json!(names).to_string(), |text| serde_json::from_str(text).ok(), "");
    assert!(strict.contains("these are no names"), "{strict}");
    assert!(verdict(join, split, &sample.replace("Roster", "Rooster")).contains("none of the samples"));
}
