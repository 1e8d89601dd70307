//! The real Amp CLI. Its turns run on Amp's own service, over a protocol that is not published, so a server on
//! loopback can only refuse it.

use std::fs;
use std::process::Command;

use ralph_core::agent::ErrorKind;
use ralph_core::prelude::*;
use ralph_core::testing::Played;
use wiremock::ResponseTemplate;
use wiremock::matchers::path;

use crate::model::Script;
use crate::rig::{Cli, Rig, tool};

#[tokio::test]
async fn it_accepts_the_flags_in_a_dry_run() {
    let rig = Rig::new(Cli::Amp, Script::Refuse(ErrorKind::Auth)).await;
    rig.builder(rig.with_access(Access::Workspace)).dry_run().await.unwrap();
}

#[tokio::test]
async fn each_refusal_of_its_service_has_its_kind() {
    for (status, kind) in
        [(401, ErrorKind::Auth), (429, ErrorKind::RateLimit), (500, ErrorKind::Outage)]
    {
        let rig = Rig::new(Cli::Amp, Script::Refuse(kind)).await;
        rig.model.intercept(path("/api/internal"), ResponseTemplate::new(status)).await;
        let attempt = Played::once(rig.builder(rig.with_access(Access::Workspace))).await.attempt;
        assert_eq!(attempt.error_kind(), Some(kind), "{:?}", attempt.error);
    }
}

#[tokio::test]
async fn a_login_that_has_no_key_is_not_waited_for() {
    let mut rig = Rig::new(Cli::Amp, Script::Refuse(ErrorKind::Auth)).await;
    rig.unset.push("AMP_API_KEY");
    rig.write("home/.local/share/amp/secrets.json", "{}");
    let attempt = Played::once(rig.builder(rig.with_access(Access::Workspace))).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::Auth), "{:?}", attempt.error);
}

#[test]
fn the_streams_that_the_harness_is_tested_with_have_the_types_of_the_sdk() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let streams = fs::read_dir(root.join("ralph-harness-amp/tests/streams")).unwrap();
    let lines: String =
        streams.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let dir = tempfile::tempdir().unwrap();
    fs::copy(root.join(".tools/amp-sdk.d.ts"), dir.path().join("sdk.d.ts")).unwrap();
    let compiles = |lines: &str| {
        let source = format!(
            "import type {{ StreamMessage }} from './sdk';\nconst all: StreamMessage[] = [{}];",
            lines.replace('\n', ",\n")
        );
        fs::write(dir.path().join("check.ts"), source).unwrap();
        let flags = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es2020", "check.ts"];
        Command::new(tool("tsc")).args(flags).current_dir(dir.path()).output().unwrap()
    };
    let output = compiles(&lines);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(!compiles(&lines.replace("output_tokens", "outputTokens")).status.success());
}
