//! Which lines are logged. It can change while the process runs.

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{Registry, reload};

const MAX_BYTES: usize = 1024;

/// Who asks for a level. A later one overrides those before it.
#[derive(Clone, Copy, Debug)]
pub enum LevelSource {
    Flag,
    ConfigMap,
    Request,
}

struct Levels {
    by_source: [Option<String>; 3],
    filter: Option<reload::Handle<Targets, Registry>>,
}

static LEVELS: Mutex<Levels> = Mutex::new(Levels { by_source: [None, None, None], filter: None });

impl Levels {
    fn in_force(&self) -> &str {
        self.by_source.iter().flatten().next_back().map_or("info", String::as_str)
    }
}

pub(crate) fn filter(level: &str) -> Result<reload::Layer<Targets, Registry>, String> {
    let (layer, handle) = reload::Layer::new(parse(level)?);
    let mut levels = LEVELS.lock();
    levels.by_source[LevelSource::Flag as usize] = Some(level.into());
    levels.filter = Some(handle);
    Ok(layer)
}

pub fn log_level() -> String {
    LEVELS.lock().in_force().into()
}

/// `None` withdraws what `source` asked for.
pub fn set_log_level(source: LevelSource, level: Option<&str>) -> Result<(), String> {
    level.map(check_log_level).transpose()?;
    let mut levels = LEVELS.lock();
    let before = levels.in_force().to_owned();
    levels.by_source[source as usize] = level.map(Into::into);
    let after = levels.in_force();
    if let Some(filter) = levels.filter.as_ref().filter(|_| after != before) {
        filter.reload(parse(after)?).map_err(|error| error.to_string())?;
        tracing::info!(from = before, to = after, "the log level has changed");
    }
    Ok(())
}

pub fn check_log_level(level: &str) -> Result<(), String> {
    parse(level).map(drop)
}

/// Stricter than the library, which takes a misspelt level for a module and then logs nothing.
fn parse(list: &str) -> Result<Targets, String> {
    if list.len() > MAX_BYTES {
        return Err(format!("invalid log level: it is longer than {MAX_BYTES} bytes"));
    }
    // kube warns of each failed try at a watch; we report the same faults, throttled.
    let mut targets = Targets::new().with_target("kube_runtime", LevelFilter::ERROR);
    for part in list.split(',').map(str::trim) {
        let (module, level) = part.split_once('=').unwrap_or(("", part));
        let Some(level) = level.parse::<LevelFilter>().ok().filter(|_| !level.is_empty()) else {
            return Err(format!(
                "invalid log level {part:?}: expected off, error, warn, info, debug or trace, \
                 alone or as MODULE=LEVEL"
            ));
        };
        targets = match module {
            "" => targets.with_default(level),
            module => targets.with_target(module, level),
        };
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_module_overrides_the_default() {
        let targets = parse("warn, switchyard_storage=debug").unwrap();
        assert!(targets.would_enable("switchyard_storage::kafka", &Level::DEBUG));
        assert!(targets.would_enable("switchyard_ingress", &Level::WARN));
        assert!(!targets.would_enable("switchyard_ingress", &Level::INFO));
        assert!(!targets.would_enable("kube_runtime", &Level::WARN));
    }

    #[test]
    fn a_typo_does_not_silence_the_log() {
        for level in ["", "degub", "info,", "a=", "a=b=info", &"info,".repeat(MAX_BYTES)] {
            assert!(parse(level).is_err(), "{level:?}");
        }
    }
}
