//! How ours stands in a row.

use super::{
    rows::{Row, Target},
    sheet::Sheet,
};
use crate::{report::Verdict, setup::Setup, spread::Spread};

pub struct Standing {
    pub row: &'static Row,
    pub ours: Option<Spread>,
    /// The peer with the lowest median.
    pub best: Option<(Setup, Spread)>,
}

impl Standing {
    pub fn of(row: &'static Row, sheet: &Sheet) -> Self {
        let spread = |setup| sheet.spread(row.cell(setup)?);
        let peers = Setup::ALL.iter().filter(|setup| setup.is_peer()).filter_map(|&peer| Some((peer, spread(peer)?)));
        Self { row, ours: spread(Setup::Unwedge), best: peers.min_by(|a, b| a.1.median.total_cmp(&b.1.median)) }
    }

    /// How many times less ours takes than the best peer. There is no ratio to nothing.
    pub fn ratio(&self) -> Option<Spread> {
        Some(self.best?.1.over(self.ours.filter(|ours| ours.low > 0.0)?))
    }

    pub fn verdict(&self) -> Verdict {
        let verdict = match self.row.target {
            Target::ForInterest => Some(Verdict::NoTarget),
            Target::AtMost(limit) => self.ours.map(|ours| Verdict::of(ours.median <= limit)),
            Target::TimesLess(times) => self.ratio().map(|ratio| Verdict::of(ratio.median >= times)),
            Target::NoSlower => self.ratio().map(|ratio| match ratio.median < 1.0 && ratio.high >= 1.0 {
                true => Verdict::Tie,
                false => Verdict::of(ratio.median >= 1.0),
            }),
        };
        verdict.unwrap_or(Verdict::Unjudged)
    }

    pub fn target(&self) -> String {
        match self.row.target {
            Target::TimesLess(1.0) => "no more".into(),
            Target::TimesLess(times) => format!("{times} times less"),
            Target::NoSlower => "no slower".into(),
            Target::AtMost(limit) => format!("at most {limit} {}", self.row.measure.unit()),
            Target::ForInterest => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::rows, *};

    fn verdict(name: &str, figures: &[(Setup, &[f64])]) -> Verdict {
        let row = rows::ALL.iter().find(|row| row.name == name).unwrap();
        let mut sheet = Sheet::blank(rows::ALL.iter().flat_map(|row| Setup::ALL.iter().filter_map(|&it| row.cell(it))));
        for &(setup, values) in figures {
            let workload = row.cell(setup).or(row.cell(Setup::Unwedge)).unwrap().workload;
            values.iter().for_each(|&value| sheet.note((setup, workload), row.measure, value));
        }
        Standing::of(row, &sheet).verdict()
    }

    #[test]
    fn ours_is_held_against_the_best_peer_and_never_the_floor() {
        let others = [(Setup::KubeDefault, &[900.0][..]), (Setup::GoMemory, &[200.0]), (Setup::Floor, &[9.0])];
        assert_eq!(verdict("pods-rss", &[&others[..], &[(Setup::Unwedge, &[40.0])]].concat()), Verdict::Pass);
        assert_eq!(verdict("pods-rss", &[&others[..], &[(Setup::Unwedge, &[41.0])]].concat()), Verdict::Miss);
    }

    #[test]
    fn a_row_against_go_ignores_kube_rs() {
        let figures = [(Setup::Unwedge, &[300.0][..]), (Setup::KubeCpu, &[250.0]), (Setup::GoTuned, &[900.0])];
        assert_eq!(verdict("custom-sync", &figures), Verdict::Miss);
        assert_eq!(verdict("custom-sync-go", &figures), Verdict::Pass);
    }

    #[test]
    fn only_a_wait_can_tie_and_only_within_the_spread() {
        let against = |name, ours: &[f64]| verdict(name, &[(Setup::Unwedge, ours), (Setup::GoTuned, &[4.0, 5.0, 6.0])]);
        assert_eq!(against("wait-edit", &[5.0]), Verdict::Pass);
        assert_eq!(against("wait-edit", &[5.5, 7.0, 8.0]), Verdict::Tie);
        assert_eq!(against("wait-edit", &[6.5, 7.0, 8.0]), Verdict::Miss);
        assert_eq!(against("custom-event", &[5.5, 7.0, 8.0]), Verdict::Miss);
    }

    #[test]
    fn with_no_peer_only_an_absolute_target_is_judged() {
        assert_eq!(verdict("pods-rss", &[(Setup::Unwedge, &[1.0])]), Verdict::Unjudged);
        assert_eq!(verdict("list-label", &[(Setup::Unwedge, &[21.0])]), Verdict::Miss);
    }
}
