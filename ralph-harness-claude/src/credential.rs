//! Which credential Claude Code will use, and what it needs to reach for that.

use std::path::PathBuf;

use ralph_core::agent::harness::Options;
use ralph_core::process::Supervisor;

use crate::settings::Settings;

/// What a cloud's library reads.
pub(crate) struct Cloud {
    pub variables: &'static [&'static str],
    /// Those of its variables that name a file or a directory.
    path_variables: &'static [&'static str],
    dir_in_home: &'static str,
}

const AWS: Cloud = Cloud {
    variables: &["AWS_*"],
    path_variables: &[
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    ],
    dir_in_home: ".aws",
};
const GOOGLE: Cloud = Cloud {
    variables: &["GOOGLE_*", "CLOUD_ML_REGION", "CLOUDSDK_*", "GCLOUD_PROJECT", "VERTEX_*"],
    path_variables: &["GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"],
    dir_in_home: ".config/gcloud",
};
const AZURE: Cloud =
    Cloud { variables: &["AZURE_*"], path_variables: &["AZURE_CONFIG_DIR"], dir_in_home: ".azure" };

/// The variables that choose a credential, the strongest first.
const CHOICES: [(&str, Option<&Cloud>); 9] = [
    ("CLAUDE_CODE_USE_BEDROCK", Some(&AWS)),
    ("CLAUDE_CODE_USE_MANTLE", Some(&AWS)),
    ("CLAUDE_CODE_USE_ANTHROPIC_AWS", Some(&AWS)),
    ("CLAUDE_CODE_USE_VERTEX", Some(&GOOGLE)),
    ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", Some(&GOOGLE)),
    ("CLAUDE_CODE_USE_FOUNDRY", Some(&AZURE)),
    ("ANTHROPIC_AUTH_TOKEN", None),
    ("ANTHROPIC_API_KEY", None),
    ("CLAUDE_CODE_OAUTH_TOKEN", None),
];

/// A credential other than the CLI's own login.
pub(crate) struct Credential {
    /// The variable or the setting that chooses it.
    pub name: &'static str,
    pub cloud: Option<&'static Cloud>,
}

impl Credential {
    pub fn find(options: &Options, host: &Supervisor, settings: &Settings) -> Option<Self> {
        let is_set = |name: &str| {
            let value = settings.var(name).map(str::to_owned).or_else(|| options.var(host, name));
            value.is_some_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
        };
        match CHOICES.into_iter().find(|(name, _)| is_set(name)) {
            Some((name, cloud)) => Some(Self { name, cloud }),
            None => settings.has_key_helper().then_some(Self { name: "apiKeyHelper", cloud: None }),
        }
    }
}

impl Cloud {
    /// What a sandbox has to show.
    pub fn paths(&self, options: &Options, host: &Supervisor) -> Vec<PathBuf> {
        let path = |name: &str| options.var(host, name).map(PathBuf::from);
        let named = self.path_variables.iter().filter_map(|name| path(name));
        named.chain(path("HOME").map(|home| home.join(self.dir_in_home))).collect()
    }
}
