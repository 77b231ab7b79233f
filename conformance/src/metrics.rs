//! Reading Prometheus's text format.

/// One scrape.
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series of this name that have all these labels; zero if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.series(name, labels).iter().sum()
    }

    /// The value of each series of this name that has all these labels.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<u64> {
        let wanted: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        let value_of = |line: &str| {
            let rest = line.strip_prefix(name)?;
            let (labels, value) = match rest.strip_prefix(' ') {
                Some(value) => ("", value),
                None => rest.strip_prefix('{')?.rsplit_once("} ")?,
            };
            let matches = wanted.iter().all(|label| labels.split(',').any(|found| found == label));
            Some(value.parse::<f64>().ok()? as u64).filter(|_| matches)
        };
        self.0.lines().filter_map(value_of).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_only_series_with_the_whole_name_and_every_label() {
        let metrics = Metrics(
            [
                "# TYPE sent counter",
                r#"sent{broker="a",outcome="ok"} 2"#,
                r#"sent{broker="a",outcome="failed"} 3"#,
                r#"sent{broker="ab",outcome="ok"} 5"#,
                "lookups 4",
                r#"sent_bytes{broker="a",outcome="ok"} 7"#,
            ]
            .join("\n"),
        );
        assert_eq!(metrics.sum("sent", &[("broker", "a")]), 5);
        assert_eq!(metrics.sum("sent", &[("broker", "a"), ("outcome", "ok")]), 2);
        assert_eq!(metrics.sum("sent", &[("broker", "b")]), 0);
        assert_eq!(metrics.sum("lookups", &[]), 4);
    }
}
