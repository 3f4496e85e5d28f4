//! Makes one template of a file's variants. It compares lines and knows no YAML: whichever conditions hold, exactly
//! one variant's lines are left.

use std::collections::{BTreeMap, BTreeSet};

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::variants::Variants;

type Set = BTreeSet<usize>;

/// `lines` are by variant. Unless the file holds refusals, it does not matter what a refused variant renders.
pub(super) fn merge(variants: &Variants, has_refusals: bool, lines: &BTreeMap<usize, Vec<String>>) -> String {
    let refused = (0..variants.all.len()).filter(|&variant| !has_refusals && variants.all[variant].is_err());
    let (refused, mut text): (Set, _) = (refused.collect(), String::new());
    for run in align(lines).chunk_by(|a, b| a.1 == b.1) {
        let cases = cases(&run[0].1, &refused, variants.switches.len());
        let is_always = cases.iter().any(|case| case.bits == 0);
        if !is_always {
            direct(&mut text, &format!("if {}", condition(&cases, variants)));
        }
        text.extend(run.iter().flat_map(|(line, _)| [*line, "\n"]));
        if !is_always {
            direct(&mut text, "end");
        }
    }
    text
}

fn direct(text: &mut String, directive: &str) {
    // The directive trims the white space before it, which may be part of a block of text.
    if text.strip_suffix('\n').is_some_and(|before| before.ends_with(char::is_whitespace)) {
        text.insert_str(text.len() - 1, r#"{{ "" }}"#);
    }
    text.extend(["{{- ", directive, " }}\n"]);
}

/// Every line, with the variants that have it.
fn align(lines: &BTreeMap<usize, Vec<String>>) -> Vec<(&str, Set)> {
    let mut distinct = Vec::<(&Vec<String>, Set)>::new();
    for (&variant, lines) in lines {
        match distinct.iter_mut().find(|(known, _)| *known == lines) {
            Some((_, variants)) => drop(variants.insert(variant)),
            None => distinct.push((lines, [variant].into())),
        }
    }
    let mut merged = Vec::<(&str, Set)>::new();
    for (lines, variants) in distinct {
        let old: Vec<_> = merged.iter().map(|(line, _)| *line).collect();
        let (new, mut next): (Vec<_>, _) = (lines.iter().map(String::as_str).collect(), Vec::new());
        for change in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, kept, added) = change.as_tag_tuple();
            if tag == DiffTag::Equal {
                next.extend(merged[kept].iter().map(|(line, others)| (*line, others | &variants)));
            } else {
                next.extend(
                    merged[kept].iter().cloned().chain(new[added].iter().map(|line| (*line, variants.clone()))),
                );
            }
        }
        merged = next;
    }
    merged
}

/// The variants in which the switches `bits` are as in `like`.
#[derive(Clone, Copy)]
struct Case {
    bits: usize,
    like: usize,
}

impl Case {
    fn has(self, variant: usize) -> bool {
        (variant ^ self.like) & self.bits == 0
    }
}

/// Few and wide cases that have all of `wanted`, and nothing else but what is `harmless`.
fn cases(wanted: &Set, harmless: &Set, switches: usize) -> Vec<Case> {
    let others: Vec<_> = (0..1 << switches).filter(|it| !wanted.contains(it) && !harmless.contains(it)).collect();
    let mut cases = Vec::<Case>::new();
    for &like in wanted {
        if !cases.iter().any(|case| case.has(like)) {
            cases.push((0..switches).fold(Case { bits: (1 << switches) - 1, like }, |case, bit| {
                let wider = Case { bits: case.bits & !(1 << bit), like };
                if others.iter().any(|&other| wider.has(other)) { case } else { wider }
            }));
        }
    }
    cases
}

fn condition(cases: &[Case], variants: &Variants) -> String {
    let join = |word: &str, mut parts: Vec<String>| match parts.len() {
        1 => parts.remove(0),
        _ => format!("({word} {})", parts.join(" ")),
    };
    let terms = |case: &Case| {
        let switches = variants.switches.iter().enumerate().filter(|(bit, _)| case.bits >> bit & 1 == 1);
        let terms = switches.map(|(bit, switch)| match case.like >> bit & 1 {
            1 => format!("$.Values.{}", switch.key),
            _ => format!("(not $.Values.{})", switch.key),
        });
        join("and", terms.collect())
    };
    join("or", cases.iter().map(terms).collect())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_variant_gets_its_own_lines_back(texts in vec(option::of(vec("[a-d]", 0..8)), 8)) {
            let refused: Set = (0..8).filter(|&variant| texts[variant].is_none()).collect();
            let lines = texts.into_iter().enumerate().filter_map(|(variant, text)| Some((variant, text?))).collect();
            let merged = align(&lines);
            for (&variant, expected) in &lines {
                let is_shown = |set: &Set| cases(set, &refused, 3).iter().any(|case| case.has(variant));
                let shown: Vec<_> = merged.iter().filter(|(_, set)| is_shown(set)).map(|(line, _)| *line).collect();
                prop_assert_eq!(&shown, expected);
            }
        }
    }
}
