//! Telling a secret by its name, or by what its value looks like.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::pattern;

/// The keys that large services issue, and the usual ways to write a password into a setting.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u)
        \b(?: gh[pousr]_ | github_pat_ | gl(?:pat|dt|rt)- | [sr]k_(?:live|test)_ | whsec_ | xox[abeprs]- ) [\w-]{4}
        | \b(?: sk- | npm_ | pypi- | hf_ | AIza | ya29\. | dop_v1_ | shpat_ | hvs\. ) [\w-]{24}
        | \b A[KS]IA [A-Z0-9]{16} \b
        | \b eyJ[\w-]{8,} \. eyJ
        | PRIVATE\ KEY-----
        | hooks\.slack\.com/ | discord(?:app)?\.com/api/webhooks/
        | (?i: \b authorization: | \b bearer\ [[:graph:]]
             | (?:password|passwd|\bpwd|secret|token|api_?key|accountkey|\bsig) = [[:graph:]--&;] )",
    )
});

/// Over HTTP, a user name alone is mostly a token. Elsewhere, as in `ssh://git@host`, it is not.
static LOGIN_IN_URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?<start>https?://)[^/\s]+@|(?<other>://)[^/\s@:]*:[^/\s]*@"));

/// Whether the name of a variable or a setting says that it holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    const WORDS: &[&str] =
        &["KEY", "KEYS", "PASS", "PW", "SK", "PAT", "AUTH", "JWT", "COOKIE", "DSN", "CREDS"];
    const ENDINGS: &[&str] = &["TOKEN", "APIKEY", "ACCESSKEY", "PRIVATEKEY", "WEBHOOK", "ASKPASS"];
    const PARTS: &[&str] = &[
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "CREDENTIAL",
        "AUTHORIZATION",
        "CONNECTION_STRING",
        "_PWD",
        "KUBECONFIG",
        "OP_SESSION_",
    ];
    let name = name.to_ascii_uppercase();
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end));
    PARTS.iter().any(|part| name.contains(part))
        || (name.ends_with("_SESSION") && name != "DESKTOP_SESSION")
        || name.split(['_', '-', '.', ':']).any(is_secret_word)
}

/// Whether files with the name of `path` mostly hold secrets, as `.env` does.
pub fn is_secret_file(path: &str) -> bool {
    const NAMES: &str = ".netrc .npmrc .pypirc .pgpass .envrc .dev.vars .git-credentials credentials \
        credentials.json credentials.toml secrets.json secrets.toml secrets.yaml secrets.yml \
        service-account.json id_rsa id_dsa id_ecdsa id_ed25519";
    const ENDINGS: &str = ".env .pem .key .p12 .pfx .jks .keystore .tfstate .tfvars";
    const SAMPLES: &str = ".example .sample .template .dist";
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let ends_in = |set: &str| set.split(' ').any(|ending| name.ends_with(ending));
    NAMES.split_whitespace().any(|secret| name == secret)
        || ends_in(ENDINGS)
        || (name.starts_with(".env.") && !ends_in(SAMPLES))
}

/// Whether `value` has a key, a token or a password in it, or is one.
pub fn holds_secret(value: &str) -> bool {
    SHAPES.is_match(value) || LOGIN_IN_URL.is_match(value) || looks_random(value)
}

/// `text` without the user name and password of any URL in it.
pub fn without_logins(text: &str) -> Cow<'_, str> {
    LOGIN_IN_URL.replace_all(text, "$start$other")
}

/// Base64 changes between small letters, capitals and digits far more often than words and paths do.
/// Hexadecimal does not count, since it is mostly the id of a commit.
fn looks_random(value: &str) -> bool {
    let bytes = value.as_bytes();
    let kind = |byte: &u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase());
    let changes = bytes.windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1])).count();
    bytes.len() >= 24
        && !value.starts_with('/')
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit]
            .iter()
            .all(|is_of_kind| bytes.iter().filter(|byte| is_of_kind(byte)).count() >= 2)
        && changes * 2 >= bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_secret_by_its_shape() {
        for secret in [
            "sk_live_DUMMY",
            "https://DUMMY@example.invalid/a.git",
            "redis://:DUMMY@example.invalid",
            "jdbc:postgresql://db.invalid/a?user=a&password=DUMMY",
            "Authorization: Basic DUMMY",
            "Server=a;Pwd=DUMMY",
            "aB3dE6gH9jK2mN5pQ8sT1vW4yZ",
        ] {
            assert!(holds_secret(secret), "{secret}");
        }
        for plain in [
            "ssh://git@example.invalid/a.git",
            "https://example.invalid/@scope/name",
            "postgres://app@localhost:5432/test",
            "9c1e0b6d9c1e0b6d9c1e0b6d9c1e0b6d9c1e0b6d",
            "feature/PROJ-1234-AddTheThing",
            "/opt/Python3/bin:/usr/bin",
            "-C target-cpu=native",
        ] {
            assert!(!holds_secret(plain), "{plain}");
        }
    }

    #[test]
    fn a_url_loses_its_login_and_nothing_else() {
        let line = "url = https://me:p@ss@example.invalid/@scope ssh://git@example.invalid";
        assert_eq!(
            without_logins(line),
            "url = https://example.invalid/@scope ssh://git@example.invalid"
        );
    }
}
