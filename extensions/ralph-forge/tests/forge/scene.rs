//! A checkout with an origin, and an agent that runs the scripts which it is given.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use ralph_core::agent;
use ralph_core::prelude::*;
use ralph_core::process::{self, Environment};
use ralph_forge::testing::{MemoryForge, Person, Stage};
use ralph_forge::{Forge, Job, Project, PullRequest, Watcher};

pub const FIX: &str = "echo 42 > answer; git commit -qam 'Give the answer'";
pub const LABEL: &str = "ralph";

#[derive(Clone)]
pub struct Scene {
    dir: Arc<tempfile::TempDir>,
    pub forge: MemoryForge,
    scripts: Arc<Mutex<VecDeque<String>>>,
    prompts: Arc<Mutex<Vec<String>>>,
    pub notices: Arc<Mutex<String>>,
}

impl Scene {
    pub fn new() -> Self {
        let dir = Arc::new(tempfile::tempdir().unwrap());
        let forge = MemoryForge::new(dir.path().join("origin"));
        let scene = Self {
            dir,
            forge,
            scripts: Arc::default(),
            prompts: Arc::default(),
            notices: Arc::default(),
        };
        std::fs::create_dir(scene.path("project")).unwrap();
        scene.sh("mkdir ../home tests; git config --global user.name Owner; git config --global user.email owner@example.com
            git init -qb main; git init -qb main --bare ../origin; git remote add origin \"$(dirname \"$PWD\")/origin\"
            echo 0 > answer; echo 'test -s answer' > tests/old; git add -A; git commit -qm Start; git push -q origin main");
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn vars(&self) -> Vec<(&'static str, std::ffi::OsString)> {
        let secret = ("DEPLOY_TOKEN", "s3cret-7c1d9e4b2a".into());
        vec![
            ("PATH", std::env::var_os("PATH").unwrap()),
            ("HOME", self.path("home").into()),
            secret,
        ]
    }

    pub fn sh(&self, script: &str) -> String {
        let mut sh = Command::new("sh");
        let output = sh
            .args(["-ec", script])
            .current_dir(self.path("project"))
            .env_clear()
            .envs(self.vars())
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// The agent's next calls run these. It promises that it is done, unless a script prints something else.
    pub fn will(&self, scripts: &[&str]) {
        self.scripts.lock().unwrap().extend(scripts.iter().map(|script| (*script).to_owned()));
    }

    pub fn prompts(&self) -> Vec<String> {
        self.prompts.lock().unwrap().clone()
    }

    pub fn store(&self) -> FileStore {
        FileStore::new(self.path("state"))
    }

    pub fn project(&self) -> Project {
        Project::new(self.forge.clone(), self.path("project"), self.store())
            .environment(Environment::from_vars(self.vars()))
    }

    /// Each call costs a dollar.
    pub fn builder(&self, prompt: Prompt, git: Git) -> LoopBuilder {
        let scene = self.clone();
        let agent =
            agent::from_fn(move |request: AgentRequest| {
                scene.prompts.lock().unwrap().push(request.prompt().into());
                let script =
                    scene.scripts.lock().unwrap().pop_front().unwrap_or_else(|| {
                        panic!("this call was not expected:\n{}", request.prompt())
                    });
                async move {
                    request.emit(AgentEvent::Usage(Usage::new(
                        Tokens::new(1, 1),
                        Cost::Exact(Money::usd(1)),
                    )));
                    let ran = request
                        .supervisor()
                        .run(process::Command::shell(script), request.cancelled())
                        .await?;
                    Ok(Reply::new(if ran.stdout.is_empty() {
                        "<promise>DONE</promise>"
                    } else {
                        &ran.stdout
                    }))
                }
            });
        let check = CommandGate::shell("sh tests/old && ! grep -q '^<<<' answer");
        Loop::builder(agent, prompt, git.under(self.path("state")))
            .environment(Environment::from_vars(self.vars()))
            .gate(check)
            .store(self.store())
    }

    pub fn watcher_of(&self, project: Project) -> Watcher {
        let (scene, notices) = (self.clone(), Arc::clone(&self.notices));
        let work = move |job: Job| {
            let task = job.task.as_ref().unwrap();
            let builder = scene.builder(task.prompt(), task.git(scene.path("project")));
            async move { job.work(builder).await }
        };
        Watcher::new(project, LABEL, work)
            .on_notice(move |text| notices.lock().unwrap().push_str(text))
    }

    pub fn watcher(&self) -> Watcher {
        self.watcher_of(self.project())
    }

    pub async fn watch(&self) {
        self.watcher().once().await.unwrap();
    }

    pub async fn labelled_issue(&self, body: &str) -> u64 {
        let number = self.forge.open_issue(Person::Stranger, "The answer is wrong", body).await;
        self.forge.set_label(number, LABEL, true).await;
        number
    }

    /// Issue 1 with its pull request 2.
    pub async fn with_pull_request() -> Self {
        let scene = Self::new();
        scene.labelled_issue("It should be 42.").await;
        scene.will(&[FIX]);
        scene.watch().await;
        scene
    }

    pub fn pull_request(&self) -> PullRequest {
        let mut all = self.forge.pull_requests();
        assert_eq!(all.len(), 1, "{all:?}");
        all.remove(0).1
    }

    /// The text of our one comment.
    pub async fn comment(&self, thread: u64) -> String {
        let mut ours = self.forge.comments(thread).await.unwrap();
        ours.retain(|comment| comment.author.login == "ralph");
        assert_eq!(ours.len(), 1, "{ours:?}");
        ours.remove(0).body
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
