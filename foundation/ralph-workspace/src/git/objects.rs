//! Copies git objects from one repository into another.

use ralph_support::BoxError;

use super::lfs;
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
    Ok(lfs::copy_all(from, to).await?)
}
