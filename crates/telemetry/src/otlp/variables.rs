//! Reading `OTEL_*` variables.

use percent_encoding::percent_decode_str;

#[derive(Clone, Copy)]
pub(crate) struct Variables<'a>(pub(crate) &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub(crate) const PROCESS: Variables<'static> = Variables(&|name| std::env::var(name).ok());

    /// An empty variable counts as unset.
    pub(crate) fn text(self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// An error names the variable but not its value, which may be a secret.
    pub(crate) fn read<T>(
        self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let parsed = self.text(name).map(|value| parse(&value));
        parsed.transpose().map_err(|cause| format!("{name}: {cause}"))
    }
}

/// Reads `key=value,key=value`, with percent-encoded values.
pub(crate) fn pairs(list: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
        Some((key.trim().to_owned(), value.into_owned()))
    };
    let items = list.split(',').filter(|item| !item.trim().is_empty());
    items.map(pair).collect::<Option<_>>().ok_or_else(|| "expected KEY=VALUE,KEY=VALUE".into())
}

/// Reads a whole number from 1 to `most`.
pub(crate) fn up_to(most: u32) -> impl Fn(&str) -> Result<u32, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| (1..=most).contains(number));
        number.ok_or_else(|| format!("expected a whole number from 1 to {most}"))
    }
}

/// Runs `read` with only these variables set.
#[cfg(test)]
pub(crate) fn with<T>(set: &[(&str, &str)], read: impl FnOnce(Variables<'_>) -> T) -> T {
    read(Variables(&|name| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned())))
}
