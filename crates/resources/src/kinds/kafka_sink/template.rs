//! A topic's name with attributes in it, such as `metrics-{pod}`.

use crate::error::check_bytes;
use crate::names::{self, MAX_TOPIC, is_topic_char};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTemplate {
    prefix: String,
    /// Each attribute, and the text that follows it.
    rest: Vec<(String, String)>,
}

impl TopicTemplate {
    pub fn parse(text: &str) -> Result<Self, String> {
        check_bytes(text, MAX_TOPIC)?;
        let literal = |part: &str| match part.chars().find(|c| !is_topic_char(*c)) {
            Some('}') => Err(format!("{text:?} has a `}}` that closes nothing")),
            Some(c) => Err(format!("{text:?} has {c:?}, which no topic's name may have")),
            None => Ok(part.to_owned()),
        };
        let mut parts = text.split('{');
        let prefix = literal(parts.next().unwrap_or_default())?;
        let rest = parts.map(|part| {
            let (name, after) =
                part.split_once('}').ok_or_else(|| format!("{text:?} has an unclosed `{{`"))?;
            names::check_attribute(name)?;
            if name == "data" {
                return Err("`data` is not an attribute".to_owned());
            }
            Ok((name.to_owned(), literal(after)?))
        });
        let rest = rest.collect::<Result<Vec<_>, String>>()?;
        if rest.is_empty() {
            return Err(format!("{text:?} names no attribute; write it like `metrics-{{pod}}`"));
        }
        if prefix.is_empty() {
            return Err(format!(
                "{text:?} must start with fixed text, or an event's sender could pick any topic"
            ));
        }
        Ok(Self { prefix, rest })
    }

    /// What every name starts with. It is never empty.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// `None` if an attribute is missing or empty, or the result is no topic's name.
    pub fn render<T: AsRef<str>>(
        &self,
        mut attribute: impl FnMut(&str) -> Option<T>,
    ) -> Option<String> {
        let mut topic = String::with_capacity(self.prefix.len() + 64);
        topic.push_str(&self.prefix);
        for (name, after) in &self.rest {
            let value = attribute(name)?;
            let value = value.as_ref();
            let fits = topic.len() + value.len() + after.len() <= MAX_TOPIC;
            if value.is_empty() || !fits || !value.chars().all(is_topic_char) {
                return None;
            }
            topic.push_str(value);
            topic.push_str(after);
        }
        (topic != "..").then_some(topic)
    }
}
