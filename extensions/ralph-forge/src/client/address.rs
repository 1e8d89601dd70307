//! Where a repository's forge is, and its token.

use std::path::Path;
use std::str::FromStr;

use ralph_core::process::{Command, Environment, Supervisor};

use crate::ForgeError;

/// The variables in which a token may be. A run that takes its task from an issue gets none of them.
pub const TOKEN_VARIABLES: [&str; 7] = [
    "RALPH_FORGE_TOKEN",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITEA_TOKEN",
    "GITEA_SERVER_TOKEN",
];

/// A kind of forge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// github.com, or GitHub Enterprise.
    GitHub,
    /// Gitea.
    Gitea,
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "github" => Ok(Self::GitHub),
            "gitea" => Ok(Self::Gitea),
            _ => Err("write github or gitea"),
        }
    }
}

/// A repository on a forge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub(super) kind: Kind,
    /// The forge's front page, such as `https://example.com/gitea`.
    pub(super) site: String,
    pub(super) owner: String,
    pub(super) name: String,
}

impl Address {
    /// From a URL that git clones: `https://HOST/OWNER/NAME`, or one for SSH, whose forge is taken to be at `https://HOST`.
    /// Only github.com needs no `kind`.
    pub fn parse(url: &str, kind: Option<Kind>) -> Result<Self, ForgeError> {
        let no_forge = || {
            ForgeError::Refused(
                "the repository's URL is not HOST/OWNER/NAME, so it is on no forge".into(),
            )
        };
        let url = url.trim();
        let (scheme, place, path) = match url.split_once("://") {
            Some((scheme, rest)) => rest.split_once('/').map(|(place, path)| (scheme, place, path)),
            None => url.split_once(':').map(|(place, path)| ("ssh", place, path)),
        }
        .ok_or_else(no_forge)?;
        let host = place.rsplit('@').next().unwrap_or(place).to_ascii_lowercase();
        let site = match scheme {
            "http" if host != "github.com" => format!("http://{host}"),
            "http" | "https" => format!("https://{}", host.replace("www.github.com", "github.com")),
            "ssh" | "git" => format!(
                "https://{}",
                host.split(':').next().unwrap_or_default().replace("ssh.github.com", "github.com")
            ),
            _ => return Err(no_forge()),
        };
        let path = path.trim_matches('/');
        let mut parts: Vec<&str> = path.strip_suffix(".git").unwrap_or(path).split('/').collect();
        let is_plain = |part: &&str| {
            !part.trim_matches('.').is_empty()
                && part.chars().all(|c| c.is_alphanumeric() || "-_.~".contains(c))
        };
        let (true, Some(name), Some(owner)) =
            (parts.iter().all(is_plain) && !host.is_empty(), parts.pop(), parts.pop())
        else {
            return Err(no_forge());
        };
        let site = parts.iter().fold(site, |site, part| format!("{site}/{part}"));
        let kind =
            kind.or((site == "https://github.com").then_some(Kind::GitHub)).ok_or_else(|| {
                ForgeError::Refused(format!(
                    "it is not known what kind of forge {site} is; name it as github or gitea"
                ))
            })?;
        Ok(Self { kind, site, owner: owner.into(), name: name.into() })
    }

    /// The same repository, on a forge whose pages are at `site`. An alias or a port for SSH may call for this.
    #[must_use]
    pub fn at(self, site: &str) -> Self {
        Self { site: site.trim().trim_end_matches('/').into(), ..self }
    }

    fn host(&self) -> &str {
        self.site.split('/').nth(2).unwrap_or_default()
    }

    fn is_hosted_by_github(&self) -> bool {
        self.host() == "github.com" || self.host().ends_with(".ghe.com")
    }

    pub(super) fn api(&self) -> String {
        match self.kind {
            Kind::GitHub if self.is_hosted_by_github() => format!("https://api.{}", self.host()),
            Kind::GitHub => format!("{}/api/v3", self.site),
            Kind::Gitea => format!("{}/api/v1", self.site),
        }
    }

    /// `RALPH_FORGE_TOKEN`, or else what the forge's own CLI would use for this host.
    pub(super) async fn token(
        &self,
        dir: &Path,
        environment: &Environment,
    ) -> Result<String, ForgeError> {
        let (host, site) = (self.host(), &self.site);
        let (variables, ask, cli): (&[&str], Command, &str) = match self.kind {
            Kind::GitHub => (
                match self.is_hosted_by_github() {
                    true => &["GH_TOKEN", "GITHUB_TOKEN"],
                    false => &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
                },
                Command::new("gh").args(["auth", "token", "--hostname", host]),
                "gh auth login",
            ),
            Kind::Gitea => (
                &["GITEA_TOKEN", "GITEA_SERVER_TOKEN"],
                Command::new("tea")
                    .args(["login", "helper", "get"])
                    .stdin(format!("host={host}\n\n")),
                "tea login add",
            ),
        };
        let variable =
            |name: &str| Some(environment.get(name)?.to_string_lossy().trim().to_owned());
        // Gitea's variables hold the token of the server that is named beside them.
        let named = variable("GITEA_INSTANCE_URL").or_else(|| variable("GITEA_SERVER_URL"));
        let is_for_another =
            self.kind == Kind::Gitea && named.is_some_and(|url| url.trim_end_matches('/') != site);
        let mut names =
            ["RALPH_FORGE_TOKEN"].iter().chain(variables.iter().filter(|_| !is_for_another));
        if let Some(token) = names.find_map(|name| variable(name)) {
            return Ok(token);
        }
        let answer =
            Supervisor::new(dir, environment.clone().pass("*")).probe(ask.unmasked()).await;
        let said = answer
            .ok()
            .filter(|answer| answer.exit.success())
            .map(|answer| answer.stdout)
            .unwrap_or_default();
        let mut lines = said.lines().filter_map(|line| match self.kind {
            Kind::GitHub => Some(line),
            Kind::Gitea => line.strip_prefix("password="),
        });
        let token = lines.next().map(str::trim).filter(|token| !token.is_empty());
        token.map(Into::into).ok_or_else(|| {
            ForgeError::Refused(format!(
                "there is no token for {site}; set RALPH_FORGE_TOKEN, or run `{cli}`"
            ))
        })
    }
}
