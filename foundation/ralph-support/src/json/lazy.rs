use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// A piece of JSON, read only as far as it is asked. No tree is built, and nothing fails: what is
/// missing, malformed or of another type reads as empty, so one changed field never costs an event.
///
/// ```
/// use ralph_support::json::Json;
///
/// let line = Json::new(r#"{"usage": {"input": 7, "output": "many"}, "type": "result"}"#);
/// let [kind, usage] = line.fields(["type", "usage"]);
/// assert_eq!(kind.text(), "result");
/// assert_eq!(usage.fields(["input", "output", "cached"]).map(Json::count), [7, 0, 0]);
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Any text, which need not be JSON.
    pub fn new(text: &'a str) -> Self {
        Self(text.trim())
    }

    /// These fields of an object, found in one pass.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        let mut found = [Self::default(); N];
        let place = |key: &str| names.iter().position(|name| *name == key);
        if self.visit(place, |place, value| found[place] = value) {
            found
        } else {
            [Self::default(); N]
        }
    }

    /// One field of an object.
    pub fn get(self, name: &str) -> Self {
        let [field] = self.fields([name]);
        field
    }

    /// The items of an array, or the values of an object.
    pub fn items(self) -> Vec<Self> {
        let array: Vec<&RawValue> = serde_json::from_str(self.0).unwrap_or_default();
        let mut items: Vec<Self> = array.into_iter().map(|item| Self(item.get())).collect();
        self.visit(|_| Some(0), |_, value| items.push(value));
        items
    }

    /// A string. Half of a surrogate pair, as JavaScript leaves when it cuts text, becomes U+FFFD.
    pub fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(plain) if !plain.contains('\\') => plain.into(),
            Some(_) => {
                Deserializer::from_str(self.0).deserialize_bytes(Lossy).unwrap_or_default().into()
            }
            None => "".into(),
        }
    }

    /// A finite number.
    pub fn number(self) -> Option<f64> {
        serde_json::from_str(self.0).ok()
    }

    /// A whole number, or else 0.
    pub fn count(self) -> u64 {
        self.0.parse().unwrap_or_else(|_| self.number().unwrap_or_default() as u64)
    }

    /// Whether this is `true`.
    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    /// Whether this is there, and not `null`.
    pub fn exists(self) -> bool {
        !matches!(self.0, "" | "null")
    }

    /// Hands over each field that `place` has a place for. Returns whether this is a whole object.
    fn visit(self, place: impl Fn(&str) -> Option<usize>, take: impl FnMut(usize, Self)) -> bool {
        self.0.starts_with('{')
            && Deserializer::from_str(self.0).deserialize_map(Fields(place, take)).is_ok()
    }
}

struct Fields<P, T>(P, T);

impl<'a, P: Fn(&str) -> Option<usize>, T: FnMut(usize, Json<'a>)> Visitor<'a> for Fields<P, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(key) = map.next_key::<&RawValue>()? {
            match self.0(&Json(key.get()).text()) {
                Some(place) => self.1(place, Json(map.next_value::<&RawValue>()?.get())),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), Into::into))
    }
}
