//! The recipe in `docs/srt.md`.

use std::os::unix::fs::symlink;

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::sandbox::CommandPrefix;
use ralph_core::testing::Played;

use crate::model::{Model, Script};
use crate::rig::{Cli, Rig, tool};
use crate::scenarios::STEP;

#[tokio::test]
async fn only_the_listed_server_is_reached_and_only_the_worktree_is_written() {
    let rig = Rig::new(Cli::Claude, Script::run("true")).await;
    let (listed, unlisted) = (&rig.model, Model::start(Script::run("true")).await);
    let page = include_str!("../../../docs/srt.md");
    rig.write(
        "bin/ralph-srt",
        page.split("```").find_map(|part| part.strip_prefix("sh\n")).unwrap(),
    );
    symlink(tool("srt"), rig.path("bin/srt")).unwrap();
    let path = format!("{}:{}", rig.path("bin").display(), std::env::var("PATH").unwrap());
    let environment = Environment::from_vars([("PATH", path.into()), ("HOME", rig.path("home"))]);

    let post = "curl -s --noproxy '' -o /dev/null -w '%{http_code} ' -d {}";
    let agent = CommandAgent::shell(format!(
        "{post} {}/v1/messages; {post} {}/v1/messages; touch {}; {STEP}",
        listed.url(),
        unlisted.url(),
        rig.path("project/stray").display(),
    ));
    let host = listed.url().replace("http://", "");
    let prefix = CommandPrefix::new(format!("sh {} {host}", rig.path("bin/ralph-srt").display()));
    let attempt =
        Played::once(rig.builder(agent).environment(environment).sandbox(prefix)).await.attempt;

    assert_eq!((attempt.error, attempt.message.trim()), (None, "200 403"));
    assert_eq!((listed.asked().len(), unlisted.asked().len()), (1, 0));
    let changed: Vec<_> = attempt.judgement.changes.iter().map(|change| &*change.path).collect();
    assert_eq!((changed, attempt.judgement.commits.len()), (vec!["step-1"], 1));
    assert!(!rig.path("project/stray").exists());
}
