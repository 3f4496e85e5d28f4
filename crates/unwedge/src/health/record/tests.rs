use proptest::prelude::*;

use super::*;

fn cause() -> CauseId {
    CauseId { subject: SubjectKind::Object, controller: None, state: State::Failing, reason: "Failed", origin: None }
}

fn text(message: impl ToString) -> Text {
    Text { message: message.to_string(), fix: None }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Subjects fail, with ever new messages, and heal at random, several times a second for five minutes.
    #[test]
    fn the_log_is_short_yet_shows_all_that_is_stuck(seed: u64, subjects in 1usize..200, heal_percent in 0u8..100) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut record, start) = (Record::default(), Now::read());
        let mut tickets: Vec<Option<Ticket>> = (0..subjects).map(|_| None).collect();
        let (mut lines, mut last_line, mut log_says_stuck) = ([0; 5], 0, false);
        for second in 0..300usize {
            let now = Now(start.0 + Duration::from_secs(second as u64), start.1);
            let mut logged = Vec::new();
            logged.extend(record.summarize(now).iter().map(|summary| matches!(summary, Summary::Lasting(_))));
            for _ in 0..4 {
                let ticket = &mut tickets[rng.usize(..subjects)];
                if second == 0 || rng.u8(..100) >= heal_percent {
                    let raised = record.raise(ticket, cause(), &"x".into(), &text(rng.u32(..)), now.0);
                    logged.extend(raised.log_in_full.then_some(true));
                } else if let Some(Cleared::Last(Some(_))) = ticket.take().map(|held| record.clear(held, true, now)) {
                    logged.push(false);
                }
            }
            lines[second / 60] += logged.len();
            if let Some(&stuck) = logged.last() {
                (last_line, log_says_stuck) = (second, stuck);
            }
            let stuck = tickets.iter().flatten().count();
            prop_assert_eq!(record.causes(now).iter().map(|cause| cause.count).sum::<usize>(), stuck);
            prop_assert!(stuck == 0 || second - last_line <= 120, "silent since {last_line}");
            prop_assert!(stuck > 0 || !log_says_stuck, "no line on recovery");
        }
        prop_assert!(lines.iter().all(|&count| count <= 2 * usize::from(FULL_LINES) + 4), "{lines:?}");
        prop_assert!(heal_percent > 0 || lines[1..].iter().all(|&count| (1..=2).contains(&count)), "{lines:?}");
    }
}

#[test]
fn a_hundred_thousand_subjects_keep_few_texts_and_show_fewer() {
    let (mut record, now) = (Record::default(), Now::read());
    let mut last = None;
    for number in 0..100_000 {
        last = None;
        record.raise(&mut last, cause(), &number.to_string().into(), &text(number), now.0);
    }
    let kept = record.groups.values().flat_map(|group| group.members.values()).filter(|member| member.text.is_some());
    assert_eq!(kept.count(), TEXTS_PER_CAUSE);
    let [shown] = &record.causes(now)[..] else { panic!("one cause") };
    assert_eq!((shown.count, shown.examples.len()), (100_000, EXAMPLES));
    let described = record.describe(&last.unwrap(), now).unwrap();
    assert_eq!(described.examples[0].name, "99999");
}

#[test]
fn a_long_message_is_cut_between_characters() {
    let Text { message, .. } = Text::of(&Error::new(format!("x{}", "é".repeat(5000))));
    assert!(message.len() < 2060 && message.ends_with("é [cut]"));
}
