//! Copies git objects from one repository into another.

use std::path::Path;
use std::{fs, io};

use ralph_support::{BoxError, blocking};

use super::private::quoted;
use super::repo::Repo;

/// Copies `wanted`, and all that it refers to, from the objects of `from` into `to`, which already
/// has the commits `have`.
///
/// Git runs in `to` alone, so nothing that the agent has configured in `from` has any effect. Each
/// object is hashed again on its way in.
pub(super) async fn transfer(
    from: &Repo,
    to: &Repo,
    wanted: &str,
    have: &[&str],
) -> Result<(), BoxError> {
    const PIPE: &str = r#"GIT_ALTERNATE_OBJECT_DIRECTORIES=$1 "$0" pack-objects -q --revs --stdout --window=0 | "$0" unpack-objects -q"#;
    let mut revisions = format!("{wanted}\n");
    for commit in have {
        revisions += &format!("^{commit}\n^{commit}^{{tree}}\n");
    }
    to.run(to.script(PIPE).arg(quoted(&from.common_dir.join("objects"))).stdin(revisions)).await?;
    let (from, to) = (from.common_dir.join("lfs/objects"), to.common_dir.join("lfs/objects"));
    Ok(blocking(move || copy_large_files(&from, &to, 2)).await??)
}

/// Git LFS keeps its files two directories deep, each under its hash.
fn copy_large_files(from: &Path, to: &Path, depth: u32) -> io::Result<()> {
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() && depth > 0 {
            copy_large_files(&entry.path(), &target, depth - 1)?;
        } else if kind.is_file() && !target.exists() {
            fs::create_dir_all(to)?;
            let draft = target.with_extension("draft");
            fs::copy(entry.path(), &draft)?;
            fs::rename(draft, target)?;
        }
    }
    Ok(())
}
