use jiff::Timestamp;
use serde_json::{Value, json};
use switchyard_resources::{PingSource, Schedule, admit, from_value};

use crate::with;

fn source() -> Value {
    json!({
        "apiVersion": "sources.knative.dev/v1", "kind": "PingSource",
        "metadata": {"name": "tick", "namespace": "shop"},
        "spec": {"sink": {"uri": "http://report.test/"}},
    })
}

fn seconds(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_second().unsigned_abs()
}

/// The next ticks in UTC, as `MM-DD HH:MM:SS`.
fn next(schedule: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    let ticks = Schedule::parse(schedule, zone).unwrap().after(seconds(after)).take(count);
    let shown = |tick| Timestamp::from_second(tick as i64).unwrap().strftime("%m-%d %T");
    ticks.map(|tick| shown(tick).to_string()).collect()
}

#[test]
fn schedules_read_as_in_knative() {
    // 1 January 2027 is a Friday.
    for (schedule, expected) in [
        ("* * * * *", ["01-01 00:01:00", "01-01 00:02:00"]),
        (" */20  *\t* * * * ", ["01-01 00:00:20", "01-01 00:00:40"]),
        ("5/30 ? ? ? ?", ["01-01 00:05:00", "01-01 00:35:00"]),
        ("0 9 * * 0", ["01-03 09:00:00", "01-10 09:00:00"]),
        ("0 9 * feb Mon-Tue", ["02-01 09:00:00", "02-02 09:00:00"]),
        ("0 9 5 * 1", ["01-04 09:00:00", "01-05 09:00:00"]),
        ("0 9 */1 * 1", ["01-04 09:00:00", "01-11 09:00:00"]),
        ("0 9 */10 * 1", ["01-01 09:00:00", "01-04 09:00:00"]),
        ("@hourly", ["01-01 01:00:00", "01-01 02:00:00"]),
        ("@midnight", ["01-02 00:00:00", "01-03 00:00:00"]),
        ("CRON_TZ=Asia/Kolkata 0 9 * * *", ["01-01 03:30:00", "01-02 03:30:00"]),
    ] {
        assert_eq!(next(schedule, "", "2027-01-01T00:00Z", 2), expected, "{schedule}");
    }
    assert_eq!(next("0 0 31 2 *", "", "2027-01-01T00:00Z", 1), [""; 0]);
}

#[test]
fn a_time_of_day_comes_once_on_the_days_that_the_clocks_change() {
    let in_oslo = |schedule, after| next(schedule, "Europe/Oslo", after, 3);
    // 02:00 to 03:00 is left out on 28 March, and comes twice on 31 October.
    let spring = in_oslo("30 2 * * *", "2027-03-27T00:00Z");
    assert_eq!(spring, ["03-27 01:30:00", "03-28 01:00:00", "03-29 00:30:00"]);
    let autumn = in_oslo("30 2,14 * * *", "2027-10-31T00:00Z");
    assert_eq!(autumn, ["10-31 00:30:00", "10-31 13:30:00", "11-01 01:30:00"]);

    let spring = in_oslo("30 * * * *", "2027-03-28T00:00Z");
    assert_eq!(spring, ["03-28 00:30:00", "03-28 01:30:00", "03-28 02:30:00"]);
    let autumn = in_oslo("30 * * * *", "2027-10-31T00:00Z");
    assert_eq!(autumn, ["10-31 00:30:00", "10-31 01:30:00", "10-31 02:30:00"]);
}

/// An owner goes on from its predecessor's last tick, and looks back for those that it missed.
#[test]
fn the_ticks_are_the_same_from_any_start_and_in_both_directions() {
    let mut random = fastrand::Rng::with_seed(1);
    let changes = [
        ("Europe/Oslo", "2027-03-28T01:00Z"),
        ("Europe/Oslo", "2027-10-31T01:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
        ("America/Santiago", "2027-09-05T04:00Z"),
    ];
    for _ in 0..300 {
        let (zone, change) = changes[random.usize(..changes.len())];
        let minutes = ["0", "30", "15,45", "*/20"][random.usize(..4)];
        let hours = ["*", "0", "2", "1-3", "2,3", "*/2"][random.usize(..6)];
        let text = format!("{minutes} {hours} * * *");
        let schedule = Schedule::parse(&text, zone).unwrap();
        let ticks = Vec::from_iter(schedule.after(seconds(change) - 2 * 86_400).take(300));
        assert!(ticks.is_sorted_by(|a, b| a < b), "{text} in {zone}");

        let time = seconds(change) - 7200 + random.u64(..240) * 60;
        let (before, after) = ticks.split_at(ticks.partition_point(|&tick| tick <= time));
        assert_eq!(schedule.after(time).next(), Some(after[0]), "{text} in {zone} at {time}");
        let back = Vec::from_iter(schedule.up_to(time).take(before.len()));
        assert!(back.iter().rev().eq(before), "{text} in {zone} at {time}: {back:?}");
    }
}

#[test]
fn no_schedule_panics() {
    const WORDS: [&str; 18] = [
        "*", "?", "0", "7", "31", "300", "-", "/", ",", "L", "W", "#", "+", "mon", "é", "@", "TZ=",
        "",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut fields = ["*"; 6].map(str::to_owned);
        let odd = (0..random.usize(1..5)).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
        fields[random.usize(..6)] = odd;
        if let Ok(schedule) = Schedule::parse(&fields.join(" "), "") {
            assert!(schedule.after(1 << 31).take(1).all(|tick| tick > 1 << 31), "{fields:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn a_bad_source_is_refused_with_its_field() {
    let large = "a".repeat(256 * 1024 + 1);
    for (spec, field, cause) in [
        (json!({"schedule": "* * * *"}), "spec.schedule", "five fields"),
        (json!({"schedule": "0 0 0 * * * 2030"}), "spec.schedule", "five fields"),
        (json!({"schedule": "61 * * * *"}), "spec.schedule", "\"61 * * * *\""),
        (json!({"schedule": "*/0 * * * *"}), "spec.schedule", "\"*/0 * * * *\""),
        (json!({"schedule": "0 0 L * *"}), "spec.schedule", "only numbers"),
        (json!({"timezone": large}), "spec.timezone", "the limit is 1024"),
        (
            json!({"ceOverrides": {"extensions": {"a": large}}}),
            "spec.ceOverrides.extensions",
            "limit",
        ),
        (json!({"schedule": "@every 5s"}), "spec.schedule", "write steps"),
        (json!({"schedule": "@often"}), "spec.schedule", "\"@often\""),
        (json!({"schedule": "TZ=Mars * * * * *"}), "spec.schedule", "IANA"),
        (json!({"schedule": "TZ=UTC @daily", "timezone": "UTC"}), "spec.timezone", "beside"),
        (json!({"timezone": "Europe/Olso"}), "spec.timezone", "IANA"),
        (json!({"timezone": "../../etc/passwd"}), "spec.timezone", "IANA"),
        (json!({"timeZone": "UTC"}), "spec.timeZone", "`timezone`"),
        (json!({"data": "a", "dataBase64": "YQ=="}), "spec.dataBase64", "beside"),
        (json!({"dataBase64": "*"}), "spec.dataBase64", "not base64"),
        (json!({"data": "{", "contentType": "application/json"}), "spec.data", "JSON"),
        (json!({"data": large}), "spec.data", "the limit is 262144"),
        (json!({"contentType": "a/b\r\nX: y"}), "spec.contentType", "datacontenttype"),
        (
            json!({"ceOverrides": {"extensions": {"id": "1"}}}),
            "spec.ceOverrides.extensions.id",
            "not an",
        ),
        (json!({"sink": {}}), "spec.sink", "uri"),
    ] {
        let mut object = source();
        object["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let errors = admit(&mut object, None).unwrap_err();
        assert!(errors.len() == 1 && errors[0].path == field, "{field}: {errors:?}");
        assert!(errors[0].message.contains(cause), "{cause}: {errors:?}");
    }
}

#[test]
fn the_default_is_every_minute_and_wrapped_base64_is_read() {
    let mut object = with(source(), "spec dataBase64", json!("AP8A\n/w==\n"));
    admit(&mut object, None).unwrap();
    assert_eq!(object["spec"]["schedule"], "* * * * *");
    assert_eq!(from_value::<PingSource>(&object).unwrap().ping().unwrap().data, [0, 255, 0, 255]);
}
