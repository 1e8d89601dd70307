//! The arguments for [bubblewrap](https://github.com/containers/bubblewrap).

use std::ffi::OsString;
use std::path::Path;

use super::layout::Layout;

/// There is no `--die-with-parent`: it fires when the spawning thread ends, and runtimes retire threads.
const FIXED: &str = "--unshare-pid --unshare-ipc --unshare-uts --new-session --cap-drop ALL \
    --ro-bind / / --dev /dev --proc /proc";

pub(super) fn arguments(layout: &Layout, dir: &Path) -> Vec<OsString> {
    let mut words: Vec<OsString> = FIXED.split_whitespace().map(OsString::from).collect();
    // Root without capabilities cannot make a user namespace, as a browser's own sandbox does.
    if rustix::process::geteuid().is_root() {
        words.extend(["--unshare-user", "--uid", "1000", "--gid", "1000"].map(OsString::from));
    }
    words.extend(layout.offline.then(|| "--unshare-net".into()));

    let mut mounts: Vec<(&str, Option<&Path>, &Path)> = Vec::new();
    for hidden in &layout.hidden {
        mounts.push(("--tmpfs", None, hidden));
    }
    for stand_in in &layout.stand_ins {
        mounts.push(("--bind", Some(&stand_in.private), &stand_in.real));
    }
    for path in layout.read.iter().filter(|path| !layout.write.contains(path)) {
        mounts.push(("--ro-bind-try", Some(path), path));
    }
    for path in &layout.write {
        mounts.push(("--bind-try", Some(path), path));
    }
    mounts.sort_by_key(|(.., target)| target.components().count());
    for (flag, source, target) in mounts {
        words.push(flag.into());
        words.extend(source.map(OsString::from));
        words.push(target.into());
    }
    words.extend(["--chdir".into(), dir.into(), "--".into()]);
    words
}
