use k8s_openapi::DeepMerge;
use proptest::prelude::*;

use super::*;

const ANNOTATION: &str = "shop.unwedge.dev/bindings";

fn ledger(group: &str, kind: &str) -> Ledger {
    Ledger { annotation: ANNOTATION.into(), kind: Kind::new(group, kind) }
}

fn workload(pod: Value) -> Value {
    json!({"metadata": {"name": "web"}, "spec": {"template": {"metadata": {}, "spec": pod}}})
}

fn app(fields: Value) -> Value {
    let mut container = json!({"name": "app"});
    json_patch::merge(&mut container, &fields);
    workload(json!({"containers": [container]}))
}

fn pod(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

fn wish(inject: impl Fn(&mut PodTemplateSpec) -> Result<()> + Send + Sync + 'static) -> Option<Inject> {
    Some(Box::new(inject))
}

/// Merges as an author would who takes no care of what is there.
fn merging(spec: Value) -> Option<Inject> {
    wish(move |pod| serde_json::from_value(json!({"spec": spec})).map(|it| pod.merge_from(it)).map_err(Error::new))
}

/// Pushes a variable into every container.
fn pushing(name: &str, value: &str) -> Option<Inject> {
    let variable: k8s_openapi::api::core::v1::EnvVar = serde_json::from_value(variable(name, value)).unwrap();
    wish(move |pod| {
        let containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
        containers.for_each(|container| container.env.get_or_insert_default().push(variable.clone()));
        Ok(())
    })
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

fn settle<const N: usize>(workload: &mut Value, wishes: [(&str, Option<Inject>); N]) -> Settled {
    let wishes = wishes.into_iter().map(|(name, inject)| (name.into(), inject)).collect();
    ledger("apps", "Deployment").settle(workload, &wishes).unwrap()
}

#[test]
fn the_stored_format_does_not_drift() {
    let stored = r#"{"deployment.apps":{"a":[{"at":["spec","containers",{"name":"app"},"env"],"value":[]},{"at":["spec","containers",{"name":"app"},"env",{"name":"A"}],"value":{"name":"A","value":"1"}}]}}"#;
    let mut bound = app(json!({}));
    settle(&mut bound, [("a", pushing("A", "1"))]);
    assert_eq!(bound["spec"]["template"]["metadata"]["annotations"][ANNOTATION], stored);
    settle(&mut bound, []);
    assert_eq!(bound, app(json!({})));
}

#[test]
fn the_workloads_own_values_win_and_outlive_the_binding() {
    let own = app(json!({"image": "mine", "args": ["a"], "env": [variable("SAME", "1"), variable("OTHER", "mine")]}));
    let mut bound = own.clone();
    let careless = merging(json!({"containers": [{"name": "app", "image": "theirs", "args": ["a", "b"]}]}));
    let settled = settle(&mut bound, [("a", careless), ("b", pushing("SAME", "1")), ("c", pushing("OTHER", "2"))]);
    assert_eq!(bound, own);
    let paths: Vec<_> = settled.overruled.iter().map(|(name, path)| format!("{name} {path}")).collect();
    assert_eq!(
        paths,
        ["a spec.containers[app].args", "a spec.containers[app].image", "c spec.containers[app].env[OTHER]"]
    );
}

#[test]
fn what_the_owner_has_changed_or_put_beside_ours_stays() {
    let mut bound = app(json!({}));
    let extras = || merging(json!({"nodeSelector": {"ours": "x"}, "volumes": [{"name": "v", "emptyDir": {}}]}));
    settle(&mut bound, [("a", pushing("A", "1")), ("b", pushing("B", "1")), ("c", extras())]);
    let claim = json!({"name": "v", "persistentVolumeClaim": {"claimName": "data"}});
    pod(&mut bound)["containers"][0]["env"][0]["value"] = json!("mine");
    pod(&mut bound)["nodeSelector"]["mine"] = json!("y");
    pod(&mut bound)["volumes"][0] = claim.clone();
    settle(&mut bound, []);
    let container = json!({"name": "app", "env": [variable("A", "mine")]});
    assert_eq!(bound, workload(json!({"containers": [container], "nodeSelector": {"mine": "y"}, "volumes": [claim]})));
}

#[test]
fn the_servers_defaults_and_spellings_are_no_edit() {
    let resources = json!({"limits": {"cpu": "0.5", "memory": "1024Mi"}});
    let added = json!({"serviceAccountName": "bound", "hostIPC": false, "containers": [
        {"name": "app", "livenessProbe": {"tcpSocket": {"port": 1}}, "resources": resources},
        {"name": "side", "resources": resources, "stdin": false},
    ]});
    let mut bound = app(json!({}));
    settle(&mut bound, [("a", merging(added.clone()))]);
    let respelled = json!({"limits": {"cpu": "500m", "memory": "1Gi"}});
    *pod(&mut bound) = json!({"serviceAccountName": "bound", "serviceAccount": "bound", "containers": [
        {"name": "app", "livenessProbe": {"tcpSocket": {"port": 1}, "periodSeconds": 10}, "resources": respelled},
        {"name": "side", "resources": respelled, "imagePullPolicy": "Always"},
    ]});
    assert!(settle(&mut bound.clone(), [("a", merging(added))]).outdated.is_empty());
    settle(&mut bound, []);
    assert_eq!(bound, app(json!({})));
}

#[test]
fn a_changed_item_keeps_its_place_and_one_that_was_put_first_goes_first() {
    let mut bound = workload(json!({"containers": [{"name": "app"}], "initContainers": [{"name": "mine"}]}));
    let first = || {
        wish(|pod| {
            let containers = pod.spec.as_mut().and_then(|spec| spec.init_containers.as_mut()).unwrap();
            containers.insert(0, serde_json::from_value(json!({"name": "first"}))?);
            Ok(())
        })
    };
    settle(&mut bound, [("a", pushing("A", "1")), ("b", first())]);
    pod(&mut bound)["containers"][0]["env"].as_array_mut().unwrap().push(variable("MINE", "$(A)"));
    settle(&mut bound, [("a", pushing("A", "2")), ("b", first())]);
    assert_eq!(pod(&mut bound)["containers"][0]["env"], json!([variable("A", "2"), variable("MINE", "$(A)")]));
    assert_eq!(pod(&mut bound)["initContainers"], json!([{"name": "first"}, {"name": "mine"}]));
}

#[test]
fn a_binding_that_fails_panics_or_cannot_be_read_keeps_its_additions_and_stops_no_other() {
    for broken in [wish(|_| Err(Error::new("no"))), wish(|_| panic!("no")), None] {
        let (mut bound, is_readable) = (app(json!({})), broken.is_some());
        settle(&mut bound, [("a", pushing("A", "1"))]);
        let settled = settle(&mut bound, [("a", broken), ("b", pushing("B", "1"))]);
        assert_eq!((settled.failed.contains_key("a"), settled.outdated), (is_readable, ["b".into()].into()));
        assert_eq!(pod(&mut bound)["containers"][0]["env"], json!([variable("A", "1"), variable("B", "1")]));
        settle(&mut bound, []);
        assert_eq!(bound, app(json!({})));
    }
}

#[test]
fn a_ledger_that_is_another_kinds_or_is_damaged_undoes_nothing() {
    let mut bound = app(json!({}));
    settle(&mut bound, [("a", pushing("A", "1"))]);
    let mut copy = bound.clone();
    ledger("apps", "ReplicaSet").settle(&mut copy, &Wishes::new()).unwrap();
    assert_eq!(copy, bound);

    let forged = r#"{"deployment.apps": {"a": [{"at": [], "value": 1}, {"at": ["spec", {}, "x"], "value": null}]}}"#;
    for damage in ["{", forged] {
        copy["spec"]["template"]["metadata"]["annotations"][ANNOTATION] = json!(damage);
        settle(&mut copy, []);
        assert_eq!(pod(&mut copy), pod(&mut bound));
    }
}

#[test]
fn a_custom_type_keeps_its_unknown_fields_and_has_the_ledger_in_its_own_metadata() {
    let own = json!({"metadata": {}, "spec": {"template": {"spec": {"containers": [{"odd": 1}], "concurrency": 2}}}});
    let (mut bound, ledger) = (own.clone(), ledger("example.com", "Function"));
    ledger.settle(&mut bound, &[("a".into(), pushing("A", "1"))].into()).unwrap();
    assert_eq!(pod(&mut bound)["containers"], json!([{"odd": 1, "env": [variable("A", "1")]}]));
    assert!(bound["metadata"]["annotations"][ANNOTATION].is_string());
    ledger.settle(&mut bound, &Wishes::new()).unwrap();
    assert_eq!(bound, own);
    assert!(ledger.settle(&mut json!({"spec": {"template": "text"}}), &Wishes::new()).is_err());
}

#[test]
fn a_template_past_the_limit_is_refused_and_left_alone() {
    let containers = (0..=MAX_ITEMS).map(|number| json!({"name": format!("c{number}")})).collect::<Vec<_>>();
    let (wishes, ledger) = ([("a".into(), pushing("A", "1"))].into(), ledger("apps", "Deployment"));
    let mut large = workload(json!({"containers": containers}));
    let own = large.clone();
    assert_eq!(ledger.settle(&mut large, &wishes).err().map(|error| error.reason_word()), Some("TemplateTooLarge"));
    assert_eq!(large, own);
}

/// Few names and values, so that workloads and bindings often meet.
fn some_pod() -> impl Strategy<Value = Value> {
    let pairs = || prop::collection::btree_map("[a-c]", "[12]", 0..3);
    let containers = prop::collection::btree_map("[a-c]", pairs(), 1..3);
    (containers, pairs(), pairs()).prop_map(|(containers, selector, tolerations)| {
        let container = |(name, env): (String, BTreeMap<String, String>)| {
            json!({"name": name, "env": env.iter().map(|(name, value)| variable(name, value)).collect::<Vec<_>>()})
        };
        let tolerations: Vec<_> = tolerations.iter().map(|(key, value)| json!({"key": key, "value": value})).collect();
        let mut containers: Vec<_> = containers.into_iter().map(container).collect();
        let tidy = |it: &mut Value| it.as_object_mut().unwrap().retain(|_, field| !crate::json::is_blank(field));
        containers.iter_mut().for_each(tidy);
        let mut pod = json!({"containers": containers, "nodeSelector": selector, "tolerations": tolerations});
        tidy(&mut pod);
        pod
    })
}

fn sorted(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| *item = sorted(item.take()));
            items.sort_by_key(Value::to_string);
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| *field = sorted(field.take())),
        _ => {}
    }
    value
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn after_any_history_a_workload_is_as_if_bound_afresh_and_unbinding_gives_back_the_original(
        own in some_pod(),
        history in prop::collection::vec(prop::collection::btree_map("[x-z]", (some_pod(), any::<bool>()), 0..4), 1..5),
    ) {
        let (own, ledger) = (workload(own), ledger("apps", "Deployment"));
        let mut bound = own.clone();
        for bindings in history {
            let inject = |(pod, pushes): (Value, bool)| if pushes { pushing("a", "2") } else { merging(pod) };
            let wishes = bindings.into_iter().map(|(name, binding)| (name, inject(binding))).collect();
            ledger.settle(&mut bound, &wishes).unwrap();

            let (mut afresh, mut again, mut unbound) = (own.clone(), bound.clone(), bound.clone());
            ledger.settle(&mut afresh, &wishes).unwrap();
            prop_assert_eq!(sorted(afresh), sorted(bound.clone()));
            prop_assert!(ledger.settle(&mut again, &wishes).unwrap().outdated.is_empty());
            prop_assert_eq!(&again, &bound);
            ledger.settle(&mut unbound, &Wishes::new()).unwrap();
            prop_assert_eq!(&unbound, &own);
        }
    }
}
