//! Hands over a Chrome trace's events one at a time, since the file can be larger than memory.

use std::fmt;
use std::io::Read;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;

use crate::Cause;

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event")]
pub struct Event {
    pub ph: Text,
    pub cat: Text,
    pub name: Text,
    pub ts: Field,
    pub dur: Field,
    pub args: Option<Args>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's args")]
pub struct Args {
    /// The same for a call and the work that it gave the GPU.
    pub correlation: Field,
    pub device: Field,
    pub grid: Field,
}

/// Events that are of no interest use the same names for values of any type.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Field(serde_json::Value);

impl Field {
    /// Some versions quote their numbers.
    pub fn number(&self) -> Option<f64> {
        self.0.as_f64().or_else(|| self.0.as_str()?.parse().ok().filter(|n: &f64| n.is_finite()))
    }

    pub fn product(&self) -> Option<f64> {
        self.0.as_array()?.iter().map(serde_json::Value::as_f64).product()
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.80}", self.0.to_string())
    }
}

/// Read as bytes, because the profiler writes names that are not UTF-8.
#[derive(Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into()))
    }
}

/// An error from `take` is given the line of its event.
pub fn for_each_event(
    input: impl Read,
    mut take: impl FnMut(Event) -> Result<(), String>,
) -> Result<(), Cause> {
    let mut json = serde_json::Deserializer::from_reader(input);
    match Events(&mut take).deserialize(&mut json).and_then(|found| json.end().map(|()| found)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Cause::NoEvents),
        Err(error) => Err(match error.classify() {
            Category::Io => Cause::Io(error.into()),
            Category::Eof => Cause::JsonCutShort(error.line()),
            Category::Syntax => Cause::Malformed(format!("it is not valid JSON: {error}")),
            Category::Data => Cause::Malformed(error.to_string()),
        }),
    }
}

/// Reads a list of events, or an object with one as `traceEvents`, and says whether it found one.
struct Events<'a>(&'a mut dyn FnMut(Event) -> Result<(), String>);

impl<'de> DeserializeSeed<'de> for Events<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Events<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<bool, A::Error> {
        while let Some(event) = events.next_element()? {
            (self.0)(event).map_err(de::Error::custom)?;
        }
        Ok(true)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        let mut found = false;
        while let Some(key) = fields.next_key::<String>()? {
            if key == "traceEvents" {
                found |= fields.next_value_seed(Events(&mut *self.0))?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}
