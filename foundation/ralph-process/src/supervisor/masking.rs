//! Masking secrets in what commands print.

use std::io;
use std::path::PathBuf;

use ralph_support::fs::read_file;
use ralph_support::screen::{MaskedStream, Screen};

use super::Supervisor;
use crate::Command;

impl Supervisor {
    /// Also learns the credentials that `command` brings along, since it may print them.
    pub(super) async fn masks_for(
        &self,
        command: &Command,
    ) -> io::Result<Option<Box<[MaskedStream; 2]>>> {
        let Some(screen) = self.screen.as_ref().filter(|_| !command.is_unmasked) else {
            return Ok(None);
        };
        let own = command.vars.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let given = self.vars.iter().map(|(name, value)| (name, value)).chain(own);
        screen.learn_variables(
            given.map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy())),
        );
        if let Some(login) = command.login.clone() {
            screen.learn_files(ralph_support::blocking(move || read_file(&login).ok()).await?);
        }
        let shown = [&command.mounts.read[..], &command.mounts.write[..]].concat();
        if !shown.is_empty() && !command.credentials.is_empty() {
            screen.learn_settings(ralph_support::blocking(move || settings_in(&shown)).await?);
        }
        Ok(Some(Box::new([screen.stream(), screen.stream()])))
    }

    /// The same, with what `screen` knows masked in the output of commands.
    #[must_use]
    pub fn with_screen(self, screen: Screen) -> Self {
        Self { screen: Some(screen), ..self }
    }

    /// The screen that it was given, or else one that knows only the formats of keys.
    pub fn screen(&self) -> Screen {
        self.screen.clone().unwrap_or_default()
    }
}

/// The content of the files at `paths`, or right in them as in `~/.aws`. Instructions in Markdown are left out.
fn settings_in(paths: &[PathBuf]) -> Vec<Vec<u8>> {
    let inner =
        paths.iter().filter_map(|dir| dir.read_dir().ok()).flat_map(|dir| dir.flatten().take(64));
    let files = paths.iter().cloned().chain(inner.map(|entry| entry.path()));
    let files = files.filter(|file| file.extension().is_none_or(|extension| extension != "md"));
    files.filter_map(|file| read_file(&file).ok()).collect()
}
