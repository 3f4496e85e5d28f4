//! The four annotations by which a source says where it goes.

use kube::core::{Expression, SelectorExt};

use crate::{
    api::keys,
    forest::{Labels, Object, syntax},
};

#[derive(Debug, Default)]
pub struct Selectors {
    /// Of `select` and `treeSelect`; all must hold.
    terms: Vec<Expression>,
    is_all: bool,
    pub is_none: bool,
}

impl Selectors {
    /// Fails with what is malformed.
    pub fn of(object: &Object) -> Result<Self, String> {
        let mut selectors = Self::default();
        for key in keys::SELECTORS {
            selectors.add(key, object.annotation(key).unwrap_or_default())?;
        }
        Ok(selectors)
    }

    fn add(&mut self, key: &str, value: &str) -> Result<(), String> {
        let added = match (key, value.trim()) {
            (_, "") => Ok(()),
            (keys::SELECT, text) => label_selector(text).map(|terms| self.terms.extend(terms)),
            (keys::TREE_SELECT, text) => tree_selector(text).map(|terms| self.terms.extend(terms)),
            (keys::NONE, text) => boolean(text).map(|is_set| self.is_none = is_set),
            (_, text) => boolean(text).map(|is_set| self.is_all = is_set),
        };
        added.map_err(|why| format!("cannot parse the annotation {key}: {why}"))
    }

    pub fn narrows(&self) -> bool {
        !self.terms.is_empty()
    }

    /// Whether the object goes anywhere in the mode `AllowPropagate`.
    pub fn opts_in(&self) -> bool {
        self.is_all || self.narrows()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().all(|term| term.matches(labels))
    }
}

/// Checks one of [`keys::SELECTORS`].
pub fn check_selector(key: &str, value: &str) -> Result<(), String> {
    Selectors::default().add(key, value)
}

fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err(format!("invalid value {text:?}; write true or false")),
    }
}

fn tree_selector(text: &str) -> Result<Vec<Expression>, String> {
    let term = |term: &str| {
        let (name, is_negated) = term.strip_prefix('!').map_or((term, false), |name| (name.trim(), true));
        match (syntax::is_namespace_name(name), is_negated) {
            (false, _) => Err(format!("{name:?} is not a valid namespace name")),
            (true, false) => Ok(Expression::Exists(keys::tree_label(name))),
            (true, true) => Ok(Expression::DoesNotExist(keys::tree_label(name))),
        }
    };
    let terms = text.split(',').map(str::trim).map(term).collect::<Result<Vec<_>, _>>()?;
    match terms.iter().filter(|term| matches!(term, Expression::Exists(_))).count() {
        0 | 1 => Ok(terms),
        _ => Err(format!("{text:?} should only have one non-negated namespace")),
    }
}

fn label_selector(text: &str) -> Result<Vec<Expression>, String> {
    let mut is_in_set = false;
    let ends_term = |c| {
        is_in_set = c == '(' || (is_in_set && c != ')');
        c == ',' && !is_in_set
    };
    let invalid =
        |term| format!("invalid Kubernetes labelSelector at {term:?}; write k, !k, k=v, k in (v,w) or k notin (v,w)");
    text.split(ends_term).map(str::trim).map(|term| requirement(term).ok_or_else(|| invalid(term))).collect()
}

fn requirement(term: &str) -> Option<Expression> {
    let key = |text: &str| syntax::is_qualified_name(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| syntax::is_label_value(text.trim()).then(|| text.trim().to_owned());
    if let Some(negated) = term.strip_prefix('!') {
        return key(negated).map(Expression::DoesNotExist);
    }
    if let Some((left, right)) = term.split_once('=') {
        return Some(Expression::Equal(key(left)?, value(right.strip_prefix('=').unwrap_or(right))?));
    }
    let Some((head, set)) = term.split_once('(') else { return key(term).map(Expression::Exists) };
    let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
    match head.trim().rsplit_once(char::is_whitespace)? {
        (left, "in") => Some(Expression::In(key(left)?, values)),
        (left, "notin") => Some(Expression::NotIn(key(left)?, values)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_kubernetes_does() {
        let labels: Labels = [("env", "prod"), ("a.io/blank", ""), ("team.tree.hnc.x-k8s.io/depth", "1")]
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        let cases = [
            (keys::SELECT, "env", true),
            (keys::SELECT, "! env", false),
            (keys::SELECT, "env=prod,!other", true),
            (keys::SELECT, " env == dev\n", false),
            (keys::SELECT, "a.io/blank=", true),
            (keys::SELECT, "env in (dev, prod),other notin(x)", true),
            (keys::SELECT, "env notin (dev,prod)", false),
            (keys::TREE_SELECT, "team", true),
            (keys::TREE_SELECT, "other", false),
            (keys::TREE_SELECT, " team , !other", true),
            (keys::TREE_SELECT, "!other,!team", false),
        ];
        for (key, text, expected) in cases {
            let mut selectors = Selectors::default();
            selectors.add(key, text).unwrap();
            assert_eq!(selectors.matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_say_why() {
        let label_selectors = ["env!=prod", "a,", "a b", "a in b", "a in (b", "a=b=c", "a>1", "!a=b", "in (a)", "é"];
        let others = [
            (keys::TREE_SELECT, "a,", "is not a valid namespace name"),
            (keys::TREE_SELECT, "!", "is not a valid namespace name"),
            (keys::TREE_SELECT, "A_b", "is not a valid namespace name"),
            (keys::TREE_SELECT, "a,b", "should only have one non-negated namespace"),
            (keys::NONE, "yes", "write true or false"),
            (keys::ALL, "tRue", "write true or false"),
        ];
        let label_selectors = label_selectors.map(|text| (keys::SELECT, text, "invalid Kubernetes labelSelector"));
        for (key, text, why) in label_selectors.into_iter().chain(others) {
            assert!(check_selector(key, text).unwrap_err().contains(why), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_text_is_parsed_or_refused(text in "[a-c!=(), /.é]{0,12}( in | notin )?[a-c(),]{0,6}") {
            for key in keys::SELECTORS {
                let mut selectors = Selectors::default();
                // What is accepted must say something: a selector that fell silent would send a source everywhere.
                if selectors.add(key, &text).is_ok() && !text.trim().is_empty() {
                    proptest::prop_assert!(selectors.narrows());
                }
            }
        }
    }
}
