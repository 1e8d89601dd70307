//! The profile for macOS's `sandbox-exec`. Of the rules that match, the last one decides.

use std::ffi::OsString;
use std::path::PathBuf;

use super::layout::Layout;

pub(super) const PROGRAM: &str = "/usr/bin/sandbox-exec";

/// Launch Services, launchd and Apple events would start a program outside the sandbox.
const FIXED: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write-data (regex #"^/dev/(null|zero|ptmx|dtracehelper|ttys[0-9]+|fd/[0-9]+)$"))
(deny signal)
(allow signal (target same-sandbox))
(deny appleevent-send)
(deny lsopen)
(deny job-creation)
(deny mach-lookup (global-name "com.apple.coreservices.launchservicesd" "com.apple.SecurityServer"))
(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
"#;

/// The rules for one kind of path, which stands for `PATH`.
const HIDE: &str = "(deny file-read-data file-read-xattr file-write* PATH)";
const READ: &str = "(allow file-read* PATH) (deny file-write* PATH)";
const WRITE: &str =
    "(allow file-read* file-write* PATH) (allow network-outbound (remote unix-socket PATH))";

/// Each path goes in as a parameter, so that no name can change the profile.
pub(super) fn arguments(layout: &Layout) -> Vec<OsString> {
    let kinds = [
        (HIDE, &layout.hidden),
        (READ, &layout.read),
        (READ, &layout.protected),
        (WRITE, &layout.write),
    ];
    let mut rules: Vec<(&str, PathBuf)> = Vec::new();
    for (rule, paths) in kinds {
        // The kernel compares real paths, such as `/private/tmp` for `/tmp`.
        rules.extend(
            paths.iter().map(|path| (rule, path.canonicalize().unwrap_or_else(|_| path.clone()))),
        );
    }
    rules.sort_by_key(|(_, path)| path.components().count());

    let (mut profile, mut words) = (FIXED.to_owned(), Vec::<OsString>::new());
    for (number, (rule, path)) in rules.into_iter().enumerate() {
        profile += &rule.replace("PATH", &format!("(subpath (param \"P{number}\"))"));
        profile.push('\n');
        let mut definition = OsString::from(format!("P{number}="));
        definition.push(path);
        words.extend(["-D".into(), definition]);
    }
    if layout.offline {
        profile += "(deny network-outbound (remote ip))\n(allow network-outbound (remote ip \"localhost:*\"))\n";
    }
    words.extend(["-p".into(), profile.into(), "--".into()]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile_and_paths(layout: &Layout) -> (String, Vec<String>) {
        let words: Vec<String> =
            arguments(layout).into_iter().map(|word| word.into_string().unwrap()).collect();
        let paths = words.iter().filter(|word| word.starts_with('P')).cloned().collect();
        (words[words.len() - 2].clone(), paths)
    }

    #[test]
    fn a_deeper_path_comes_later_and_no_name_is_in_the_profile() {
        let layout = Layout {
            hidden: vec!["/Users/me".into()],
            write: vec!["/Users/me/a \") (allow default".into()],
            protected: vec!["/Users/me/a \") (allow default/config".into()],
            ..Layout::default()
        };
        let (profile, paths) = profile_and_paths(&layout);
        assert_eq!(
            paths,
            [
                "P0=/Users/me",
                "P1=/Users/me/a \") (allow default",
                "P2=/Users/me/a \") (allow default/config"
            ]
        );
        let rules: Vec<&str> = profile.strip_prefix(FIXED).unwrap().lines().collect();
        assert!(rules[0].starts_with("(deny file-read-data") && rules[0].contains("P0"));
        assert!(rules[1].starts_with("(allow file-read* file-write* (subpath (param \"P1\")))"));
        assert!(rules[2].ends_with("(deny file-write* (subpath (param \"P2\")))"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
    }

    #[test]
    fn only_an_offline_profile_cuts_the_network() {
        for offline in [true, false] {
            let (profile, _) = profile_and_paths(&Layout { offline, ..Layout::default() });
            assert_eq!(profile.contains("(deny network-outbound (remote ip))"), offline);
        }
    }
}
