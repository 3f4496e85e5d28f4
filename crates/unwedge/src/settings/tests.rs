use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use proptest::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;

use super::{
    example::example_faults,
    fault::{Fault, FaultKind},
    schema::Schema,
    *,
};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct All {
    /// Whether to stop.
    ///
    /// A second paragraph.
    paused: bool,
    #[schemars(range(max = 10))]
    max_retries: u8,
    offset: i64,
    ratio: f32,
    timeout: Duration,
    grace: Option<Duration>,
    mode: Mode,
    fallback: Option<Mode>,
    greeting: String,
    zones: Vec<String>,
    ports: HashSet<u16>,
    labels: BTreeMap<String, String>,
    resolver: IpAddr,
    limits: Limits,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Mode {
    /// Documented variants have a schema of their own.
    DryRun,
    Fast,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Limits {
    pods: u32,
}

impl Default for All {
    fn default() -> Self {
        Self {
            paused: false,
            max_retries: 3,
            offset: -1,
            ratio: 0.1,
            timeout: Duration::from_secs(90),
            grace: None,
            mode: Mode::Fast,
            fallback: None,
            greeting: "say \"hi\": # now\nplease".into(),
            zones: vec!["a, b".into(), "no".into()],
            ports: [80, 443, 8080, 9].into(),
            labels: [("team".into(), "1.10".into())].into(),
            resolver: [127, 0, 0, 1].into(),
            limits: Limits::default(),
        }
    }
}

fn map(data: &[(&str, &str)]) -> ConfigMap {
    ConfigMap { data: Some(data.iter().map(|&(key, text)| (key.into(), text.into())).collect()), ..Default::default() }
}

fn only_fault(map: &ConfigMap) -> Fault {
    let mut faults = Schema::of::<All>().check(map);
    assert_eq!(faults.len(), 1, "{map:?} has {faults:#?}");
    faults.remove(0)
}

#[test]
fn checksums_are_knatives() {
    let cases = [
        ("retries: 3", "50242b7f"),
        ("retries: 3\nmode: fast\n", "cd6f09b7"),
        ("\n  retries: 3\r\n\r\n\nmode: fast \t\n", "cd6f09b7"),
        ("retries: 3\n \nmode: fast", "068ec514"),
        ("# größe\nsize: 7\n", "6f7fe63a"),
        (" \n\t", "00000000"),
    ];
    for (example, checksum) in cases {
        assert_eq!(example_checksum(example), checksum, "{example:?}");
    }
}

/// kubectl would read these as numbers, and the server refuse the annotation.
#[test]
fn the_manifests_quote_a_checksum_that_looks_like_a_number() {
    for checksum in ["12345678", "00000000", "01234567", "08123456", "123456e7", "0e123456", "1234e123", "0b101010"] {
        let yaml = serde_saphyr::to_string_multiple(&[json!({"sum": checksum})]).unwrap();
        assert!(yaml.contains(['"', '\'']), "{yaml}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    let seconds = |seconds| json!(Duration::from_secs_f64(seconds));
    let cases: [(&str, &[&str], Value); _] = [
        ("paused", &["true", "True", " YES\r\n", "on", "1", "\"true\"", "\u{feff}true", "\u{a0}y"], json!(true)),
        ("paused", &["FALSE", "no", "Off", "0"], json!(false)),
        ("max-retries", &["10", " +10\n", "010", "10.0", "1e1", "'10'"], json!(10)),
        ("offset", &["-1_000_000", "-1e+06"], json!(-1_000_000)),
        ("offset", &["9223372036854775807"], json!(i64::MAX)),
        ("ratio", &["0.5", ".5", "5e-1"], json!(0.5)),
        ("timeout", &["90s", "1m30s", "1m 30s", "1.5m", "90 Seconds", "90S", "PT90S", "1 min, 30 sec"], seconds(90.0)),
        ("timeout", &["2d", "48h", "2 days"], seconds(172_800.0)),
        ("timeout", &["250ms", "0.25s"], seconds(0.25)),
        ("timeout", &["0", "0s"], seconds(0.0)),
        ("grace", &["", " \n"], json!(null)),
        ("grace", &["5s"], seconds(5.0)),
        ("mode", &["DryRun", "dryrun", "dry-run", "DRY_RUN", "dry run\n"], json!("DryRun")),
        ("fallback", &["fast"], json!("Fast")),
        ("greeting", &[" a\r\nb\r\n", "a\nb"], json!("a\nb")),
        ("greeting", &["\"quoted\""], json!("\"quoted\"")),
        (
            "zones",
            &["1.10,no", " 1.10 , no, ", "1.10\r\nno\r\n", "[1.10, no]", "  - 1.10\n  - no\n", r#""1.10", "no""#],
            json!(["1.10", "no"]),
        ),
        ("zones", &["", "[]"], json!([])),
        ("ports", &["81, 80, 81"], json!([80, 81])),
        ("labels", &["a: 1.10\nb: no\n", "{a: 1.10, b: 'no'}"], json!({"a": "1.10", "b": "no"})),
        ("limits", &["pods: 7\n", "{\"pods\": 7}"], json!({"pods": 7})),
    ];
    let schema = Schema::of::<All>();
    for (key, texts, expected) in cases {
        for text in texts {
            assert_eq!(schema.read(&map(&[(key, text)])).map(|all| all[key].clone()), Ok(expected.clone()), "{text:?}");
        }
    }
    assert_eq!(serde_json::from_value::<All>(schema.read(&ConfigMap::default()).unwrap()).unwrap(), All::default());
}

#[test]
fn a_bad_value_is_named_with_its_fault_and_the_fix() {
    let cases = [
        ("paused", "maybe", "neither true nor false", "true or false"),
        ("paused", " ", "it is empty", "remove it"),
        ("max-retries", "11", "above 10", "a whole number (0 to 10)"),
        ("max-retries", "-1", "below 0", "0 to 10"),
        ("max-retries", "2.5", "not a whole number", "whole"),
        ("offset", "1,000", "comma", "whole"),
        ("offset", "1.000", "point", "whole"),
        ("offset", "1e30", "too many digits", "whole"),
        ("offset", "9223372036854775808", "expected i64", "the default is \"-1\""),
        ("ratio", "NaN", "not a number", "a number"),
        ("ratio", "0,5", "comma", "a number"),
        ("timeout", "30", "no unit", "such as 30s"),
        ("timeout", "-5s", "negative", "30s"),
        ("timeout", "1 month", "vary", "30s"),
        ("timeout", "1,500ms", "comma", "30s"),
        ("grace", "soon", "not a duration", "or empty for none"),
        ("mode", "slow", "none of the choices", "DryRun"),
        ("ports", "80, http", "for \"http\", it is not a number", "a list"),
        ("zones", "\"a, b\", c", "quote", "a list"),
        ("labels", "just words", "does not parse", "NAME: VALUE"),
        ("resolver", "localhost", "invalid IP address", "127.0.0.1"),
        ("limits", "pods: many", "expected u32", "YAML"),
        ("log-level", "verbose", "\"verbose\" is not a level", "debug"),
        ("log-level", "info,shop=", "\"\" is not a level", "debug"),
        ("log-level", "info,debug", "two levels", "debug"),
    ];
    for (key, text, why, fix) in cases {
        let fault = only_fault(&map(&[("greeting", "innocent"), (key, text)]));
        assert_eq!((fault.kind, &*fault.key), (FaultKind::BadValue, key));
        assert!(fault.message.starts_with(&format!("`{key}` is {text:?}: ")), "{fault:?}");
        assert!(fault.message.contains(why) && fault.fix.contains(fix), "{fault:?}");
    }
    let all_bad = map(&[("limits", "7"), ("paused", "x"), ("resolver", "x"), ("greeting", "innocent")]);
    let blamed: Vec<_> = Schema::of::<All>().check(&all_bad).into_iter().map(|fault| fault.key).collect();
    assert_eq!(blamed, ["paused", "limits", "resolver"]);

    let binary = ConfigMap { binary_data: Some([("paused".into(), ByteString(vec![0xff]))].into()), ..map(&[]) };
    assert!(only_fault(&binary).fix.contains("UTF-8"));
    assert!(only_fault(&map(&[("paused", &"é".repeat(100_000))])).message.len() < 200);
}

#[test]
fn an_unknown_key_is_named_with_the_nearest_and_blocks_nothing() {
    let cases = [
        ("maxRetries", "max-retries"),
        ("retries", "max-retries"),
        ("timeuot", "timeout"),
        ("PAUSED", "paused"),
        ("loglevel.controller", "log-level"),
    ];
    for (key, nearest) in cases {
        let (map, schema) = (map(&[(key, "1")]), Schema::of::<All>());
        let fault = only_fault(&map);
        assert_eq!((fault.kind, &*fault.key), (FaultKind::UnknownKey, key));
        assert!(fault.message.ends_with(&format!("the nearest is `{nearest}`")), "{fault:?}");
        assert_eq!(schema.read(&map), schema.read(&ConfigMap::default()));
    }
}

#[test]
fn log_levels_are_for_everything_or_for_a_module() {
    let modules = vec![("my_crate::db".into(), LevelFilter::TRACE)];
    let expected = LogLevels { default: Some(LevelFilter::WARN), modules };
    assert_eq!(LogLevels::read(" Warning, my-crate::db = TRACE,\n"), Ok(expected));
    assert_eq!(LogLevels::read("\n"), Ok(LogLevels::default()));
}

#[test]
fn the_example_documents_each_setting_and_reads_as_the_defaults() {
    let example = example::render(&Schema::of::<All>());
    let paused = "\n# Whether to stop.\n#\n# A second paragraph.\n# Takes true or false.\npaused: \"false\"\n";
    for part in [paused, "ratio: \"0.1\"", "timeout: \"1m 30s\"", "ports: \"443, 80, 8080, 9\"", "log-level: \"\""] {
        assert!(example.contains(part), "{part} is not in {example}");
    }
    assert!(example.lines().all(|line| line == line.trim_end()));
    assert_eq!(example_faults::<All>(None), [""; 0]);
    assert_eq!(example_faults::<()>(None), [""; 0]);
}

#[test]
fn an_edit_to_the_example_is_told_from_another_version() {
    let ours = example::render(&Schema::of::<All>());
    let stamped = |example: &str, original: Option<&str>| {
        let mut map = map(&[(EXAMPLE_KEY, example)]);
        map.metadata.annotations = original.map(|text| [(CHECKSUM_ANNOTATION.into(), example_checksum(text))].into());
        map
    };
    let (older, reworded) = (ours.replace("max-retries: \"3\"", "tries: \"2\""), ours.replace("stop", "halt"));
    let innocent = [
        stamped(&ours.replace('\n', "\r\n"), Some(&ours)),
        stamped(&older, Some(&older)),
        stamped(&ours, Some(&older)),
        stamped(&reworded, None),
    ];
    for map in innocent {
        assert_eq!(Schema::of::<All>().check(&map), []);
    }
    let edited = ours.replace("max-retries: \"3\"", "max-retries: 5");
    let edits = [
        (stamped(&edited, Some(&ours)), "max-retries"),
        (stamped(&edited, None), "max-retries"),
        (stamped(&format!("max-retries: 5\n{ours}"), Some(&ours)), "max-retries"),
        (stamped(&format!("{ours}  paused: true\n"), Some(&ours)), "paused"),
        (stamped(&ours.replace("log-level: \"\"", "log-level: debug"), Some(&ours)), "log-level"),
        (stamped(&ours.replace("paused: \"false\"", ""), Some(&ours)), "paused"),
        (stamped(&ours.replace("paused: \"false\"", "paused:true"), Some(&ours)), "paused"),
        (stamped(&reworded, Some(&ours)), EXAMPLE_KEY),
    ];
    for (map, key) in edits {
        let fault = only_fault(&map);
        assert_eq!((fault.kind, &*fault.key), (FaultKind::ExampleEdit, key));
        assert!(fault.fix.contains("directly under `data`"), "{fault:?}");
    }
}

#[test]
fn a_rule_between_settings_blames_those_that_break_it() {
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    struct Bounds {
        low: u8,
        high: u8,
        other: u8,
    }
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    #[serde(try_from = "Bounds")]
    struct Ordered(Bounds);
    impl TryFrom<Bounds> for Ordered {
        type Error = &'static str;
        fn try_from(bounds: Bounds) -> Result<Self, Self::Error> {
            if bounds.low <= bounds.high { Ok(Self(bounds)) } else { Err("low is above high") }
        }
    }
    let schema = Schema::of::<Ordered>();
    assert_eq!(schema.check(&map(&[("low", "5"), ("high", "9")])), []);
    let faults = schema.check(&map(&[("low", "5"), ("high", "4"), ("other", "1")]));
    assert_eq!(faults.iter().map(|fault| &*fault.message).collect::<Vec<_>>(), ["`low` is \"5\": low is above high"]);
}

#[test]
fn a_type_that_cannot_hold_settings_is_refused() {
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "kebab-case")]
    struct Clashing {
        log_level: String,
    }
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    struct Empty {}
    assert!(example_faults::<Clashing>(None)[0].contains("\"log-level\" cannot be the key"));
    assert!(example_faults::<u8>(None)[0].contains("not a struct"));
    assert!(example_faults::<BTreeMap<String, u8>>(None)[0].contains("not a struct"));
    assert_eq!(example_faults::<Empty>(None), [""; 0]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_gives_settings_that_show_as_they_read_or_a_fault_of_its_key(
        text in r#"[-0-9a-fmsh_.,: "'\[\]{}\n#é]{0,12}"#,
    ) {
        static SCHEMA: std::sync::LazyLock<Schema> = std::sync::LazyLock::new(Schema::of::<All>);
        for (key, setting) in &SCHEMA.settings {
            match SCHEMA.read(&map(&[(key, &text)])) {
                Ok(all) => prop_assert_eq!(setting.shape.read(&setting.shape.show(&all[key])), Ok(all[key].clone())),
                Err(faults) => prop_assert!(faults.len() == 1 && faults[0].key == *key, "{faults:?}"),
            }
        }
    }
}

#[test]
fn only_an_option_may_be_left_out_of_the_default() {
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        limit: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        names: Vec<String>,
    }
    let faults = example_faults::<Sparse>(None);
    assert!(faults.len() == 1 && faults[0].contains("its default leaves out `names`"), "{faults:?}");
}
