//! A place in a trace, as W3C Trace Context writes it.

use std::fmt;

use opentelemetry::trace::{SpanContext, TraceFlags, TraceState};

pub const TRACEPARENT: &str = "traceparent";

const SAMPLED: u8 = 1;

tokio::task_local! {
    static CURRENT: Context;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub(super) trace: u128,
    pub(super) span: u64,
    flags: u8,
}

/// The context that this task [runs within](Context::enclose), while tracing is on.
#[inline]
pub fn current() -> Option<Context> {
    if super::is_on() { CURRENT.try_with(|context| *context).ok() } else { None }
}

impl Context {
    /// Reads a `traceparent`. A later version may have more fields. The SDK's propagator
    /// allocates, and takes ids of any length.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(header).ok()?.trim().split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            let is_hex = field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(field, 16).ok().filter(|_| is_hex)
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let has_known_form = version != 0xff && (version > 0 || fields.next().is_none());
        let context = Self { trace, span: span as u64, flags: flags as u8 };
        (has_known_form && trace != 0 && span != 0).then_some(context)
    }

    pub fn is_in_trace_of(self, other: Self) -> bool {
        self.trace == other.trace
    }

    /// Makes this the [`current`] context of `work`.
    pub fn enclose<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub(super) fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// A new trace, not sampled.
    pub(super) fn fresh() -> Self {
        Self { trace: fastrand::u128(1..), span: fastrand::u64(1..), flags: 0 }
    }

    pub(super) fn sampled_child(self) -> Self {
        Self { trace: self.trace, span: fastrand::u64(1..), flags: self.flags | SAMPLED }
    }
}

impl From<Context> for SpanContext {
    fn from(Context { trace, span, flags }: Context) -> Self {
        Self::new(trace.into(), span.into(), TraceFlags::new(flags), false, TraceState::NONE)
    }
}

impl fmt::Display for Context {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "00-000102030405060708090a0b0c0d0e0f-00000000000000a1-01";

    #[test]
    fn a_header_is_written_as_it_was_read() {
        let context = Context::parse(HEADER.as_bytes()).unwrap();
        assert!(context.is_sampled());
        assert_eq!(context.to_string(), HEADER);
        assert_eq!(Context::parse(format!("07{}-more", &HEADER[2..]).as_bytes()), Some(context));
    }

    #[test]
    fn a_malformed_header_is_no_context() {
        for header in [
            String::new(),
            HEADER.to_uppercase(),
            HEADER[..54].to_owned(),
            HEADER.replace("a1", "00"),
            HEADER.replace("-01", "-+1"),
            HEADER.replace("a1", "é"),
            format!("{HEADER}-more"),
            format!("ff{}", &HEADER[2..]),
            format!("00-{:032}{}", 0, &HEADER[35..]),
        ] {
            assert_eq!(Context::parse(header.as_bytes()), None, "{header}");
        }
    }
}
