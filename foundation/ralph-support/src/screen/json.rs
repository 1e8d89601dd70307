//! Masks the strings of anything that is stored or shown as JSON.

use std::borrow::Cow;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Serializer;
use serde_json::ser::Formatter;

use super::Screen;

impl Screen {
    /// `value`, with the secrets in each of its strings masked.
    pub fn mask_all<T: Serialize + DeserializeOwned>(&self, value: T) -> serde_json::Result<T> {
        // Nearly nothing has a secret, so the first pass only looks.
        if !self.write_masked(&value, io::sink())? {
            return Ok(value);
        }
        let mut json: Vec<u8> = Vec::new();
        self.write_masked(&value, &mut json)?;
        serde_json::from_slice(&json)
    }

    /// Returns whether anything was masked.
    fn write_masked(&self, value: &impl Serialize, to: impl io::Write) -> serde_json::Result<bool> {
        let mut has_masked = false;
        let masking = Masking { screen: self, has_masked: &mut has_masked };
        value.serialize(&mut Serializer::with_formatter(to, masking))?;
        Ok(has_masked)
    }
}

struct Masking<'a> {
    screen: &'a Screen,
    has_masked: &'a mut bool,
}

impl Formatter for Masking<'_> {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let masked = self.screen.mask(text);
        *self.has_masked |= matches!(masked, Cow::Owned(_));
        to.write_all(masked.as_bytes())
    }

    fn write_raw_fragment<W: io::Write + ?Sized>(
        &mut self,
        to: &mut W,
        json: &str,
    ) -> io::Result<()> {
        self.write_string_fragment(to, json)
    }
}
