//! The rows that have a target, as bars on a logarithmic scale.

use maud::{Markup, html};

use super::{rows::Target, standing::Standing};
use crate::spread::{Spread, figure};

const WIDTH: f64 = 920.0;
const LEFT: f64 = 420.0;
const RIGHT: f64 = WIDTH - 70.0;
const TOP: f64 = 64.0;
const ROW_HEIGHT: f64 = 24.0;
/// Ratios beyond these run to the edge.
const TICKS: [f64; 8] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0];
const INK: &str = "#1f2328";
const AHEAD: &str = "#2f6fb3";
const BEHIND: &str = "#d9730d";

pub fn svg(standings: &[Standing]) -> Option<String> {
    let targeted = standings.iter().filter(|standing| standing.row.target != Target::ForInterest);
    let bars: Vec<_> = targeted.filter_map(|standing| Some((standing, standing.ratio()?))).collect();
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox=(format!("0 0 {WIDTH} {}", bottom + 32.0))
            font-family="sans-serif" font-size="12" fill=(INK) role="img" {
            title { "How many times less unwedge takes than the best peer in each row" }
            rect width="100%" height="100%" fill="#fff" {}
            text x="16" y="26" font-size="16" font-weight="bold" { "Times less than the best peer in each row" }
            text x="16" y="46" { "Right of 1×, unwedge is ahead. A line spans the repeats, and a ring marks the target." }
            @for tick in TICKS {
                line x1=(x(tick)) x2=(x(tick)) y1=(TOP) y2=(bottom) stroke=(if tick == 1.0 { INK } else { "#e1e4e8" }) {}
                text x=(x(tick)) y=(bottom + 18.0) text-anchor="middle" { (tick) "×" }
            }
            @for (index, (standing, ratio)) in bars.iter().enumerate() {
                (bar(standing, *ratio, TOP + ROW_HEIGHT * (index as f64 + 0.5)))
            }
        }
    };
    (!bars.is_empty()).then(|| chart.into_string())
}

fn bar(standing: &Standing, ratio: Spread, y: f64) -> Markup {
    let (end, even) = (x(ratio.median), x(1.0));
    let target = match standing.row.target {
        Target::TimesLess(times) => Some(times),
        Target::NoSlower => Some(1.0),
        Target::AtMost(_) | Target::ForInterest => None,
    };
    html! {
        text x=(LEFT - 10.0) y=(y + 4.0) text-anchor="end" { (standing.row.title) }
        rect x=(end.min(even)) y=(y - 7.0) width=((end - even).abs()) height="14"
            fill=(if ratio.median >= 1.0 { AHEAD } else { BEHIND }) {}
        line x1=(x(ratio.low)) x2=(x(ratio.high)) y1=(y) y2=(y) stroke=(INK) {}
        @if let Some(target) = target {
            circle cx=(x(target)) cy=(y) r="3.5" fill="#fff" stroke=(INK) {}
        }
        text x=(WIDTH - 12.0) y=(y + 4.0) text-anchor="end" { (figure(ratio.median)) "×" }
    }
}

fn x(ratio: f64) -> f64 {
    let [least, .., most] = TICKS;
    (LEFT + (RIGHT - LEFT) * (ratio.clamp(least, most) / least).log(most / least)).round()
}
