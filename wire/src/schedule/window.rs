//! The times of the week at which a board may update a pod, such as `Sat,Sun 02:00-04:00`.

use std::str::FromStr;

const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const DAY_MINUTES: u16 = 24 * 60;
const MAX_BYTES: usize = 256;

/// Any of these may be open.
#[derive(Debug)]
pub struct Windows(Vec<Window>);

#[derive(Debug)]
struct Window {
    /// One bit for each day on which it opens. Sunday is bit 0.
    days: u8,
    /// Minutes since midnight. A window that ends before it starts lasts into the next day.
    start: u16,
    end: u16,
}

fn minutes(text: &str) -> Option<u16> {
    let (hours, minutes) = text.trim().split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) =
        (u16::from(hours.parse::<u8>().ok()?), u16::from(minutes.parse::<u8>().ok()?));
    Some(hours * 60 + minutes).filter(|total| minutes < 60 && *total <= DAY_MINUTES)
}

/// Parses days and ranges of days, as in `Mon-Wed,Sat`.
fn days(text: &str) -> Option<u8> {
    let day = |name: &str| DAYS.iter().position(|it| name.trim().eq_ignore_ascii_case(it));
    text.split(',').try_fold(0, |bits, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        Some(
            (0..=(last + 7 - first) % 7)
                .fold(bits, |bits, offset| bits | 1 << ((first + offset) % 7)),
        )
    })
}

fn window(text: &str) -> Option<Window> {
    let (names, times) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let (start, end) = times.split_once('-')?;
    let days = if names.trim().is_empty() { u8::MAX } else { days(names)? };
    Some(Window { days, start: minutes(start)?, end: minutes(end)? })
        .filter(|it| it.start != it.end && it.start < DAY_MINUTES)
}

impl FromStr for Windows {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A word processor turns a hyphen between times into a dash.
        let windows: Option<_> = text.replace('\u{2013}', "-").split(';').map(window).collect();
        let windows = windows.filter(|_| text.len() <= MAX_BYTES);
        windows.map(Self).ok_or("must be as in 02:00-04:00, or Mon-Fri 22:00-06:00; Sat,Sun 00:00-24:00, in at most 256 bytes")
    }
}

impl Windows {
    /// Sunday is the weekday 0, and `minute` counts from midnight.
    pub fn are_open(&self, weekday: u8, minute: u16) -> bool {
        self.0.iter().any(|&Window { days, start, end }| {
            let opens_on = |day: u8| days >> (day % 7) & 1 == 1;
            opens_on(weekday) && minute >= start && (minute < end || end < start)
                || opens_on(weekday + 6) && end < start && minute < end
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        let windows: Windows = "fri - Sat 22:00\u{2013}6:00 ; 12:00-12:30".parse().unwrap();
        let cases = [
            (5, 21, false),
            (5, 22, true),
            (5, 5, false),
            (0, 5, true),
            (0, 6, false),
            (0, 23, false),
            (2, 12, true),
            (2, 13, false),
        ];
        for (weekday, hour, is_open) in cases {
            assert_eq!(windows.are_open(weekday, hour * 60), is_open, "{weekday} {hour}");
        }
        for text in [
            "",
            "2-4",
            "02:00",
            "02:00-02:00",
            "25:00-26:00",
            "Monday 02:00-03:00",
            "2:00-4:00 pm",
            "02:00-04:00;",
        ] {
            assert!(text.parse::<Windows>().is_err(), "{text}");
        }
    }
}
