use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use ralph_support::lock;

use crate::agent::{
    Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply,
};
use crate::plan::{ItemStatus, Plan};
use crate::process::Command;
use crate::run::{Cost, Money, Tokens, Usage, wire};

/// What a [`ScriptedAgent`] does in one call, in the order in which it is written.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Turn(pub(super) Vec<Act>);

#[derive(Debug, Clone)]
pub(super) enum Act {
    Say(String),
    Echo,
    Edit(String, Option<String>),
    Tick(Box<Plan>),
    Shell(String),
    Spend(Money),
    Tokens(Tokens),
    Emit(AgentEvent),
    Take(Duration),
    Fail(ErrorKind, Option<Duration>),
}

impl Turn {
    /// Does nothing, reports no usage, and ends with an empty message.
    pub fn new() -> Self {
        Self::default()
    }

    fn then(mut self, act: Act) -> Self {
        self.0.push(act);
        self
    }

    /// Makes this the final message.
    pub fn say(self, message: impl Into<String>) -> Self {
        self.then(Act::Say(message.into()))
    }

    /// Makes `<promise>TEXT</promise>` the final message.
    pub fn promise(self, text: &str) -> Self {
        self.say(format!("<promise>{text}</promise>"))
    }

    /// Makes the prompt the final message.
    pub fn echo(self) -> Self {
        self.then(Act::Echo)
    }

    /// Writes a file.
    pub fn edit(self, path: impl Into<String>, content: impl Into<String>) -> Self {
        self.then(Act::Edit(path.into(), Some(content.into())))
    }

    /// Removes a file, if it is there.
    pub fn remove(self, path: impl Into<String>) -> Self {
        self.then(Act::Edit(path.into(), None))
    }

    /// Ticks the call's [item](AgentRequest::item) in `plan`. If there is no such open item, the turn crashes.
    pub fn tick(self, plan: Plan) -> Self {
        self.then(Act::Tick(Box::new(plan)))
    }

    /// Runs a real shell command in the workspace. If it fails, the turn crashes.
    pub fn shell(self, line: impl Into<String>) -> Self {
        self.then(Act::Shell(line.into()))
    }

    /// Spends this many more dollars, and reports it.
    pub fn spend(self, dollars: impl Into<f64>) -> Self {
        self.then(Act::Spend(Money::usd(dollars)))
    }

    /// Uses this many more tokens, and reports it.
    pub fn tokens(self, input: u64, output: u64) -> Self {
        self.then(Act::Tokens(Tokens::new(input, output)))
    }

    /// Reports an event.
    pub fn emit(self, event: AgentEvent) -> Self {
        self.then(Act::Emit(event))
    }

    /// Works for this long, with a sign of life every minute.
    pub fn take(self, time: Duration) -> Self {
        self.then(Act::Take(time))
    }

    /// Falls silent until it is cut off.
    pub fn hang(self) -> Self {
        self.then(Act::Take(Duration::MAX))
    }

    /// Fails with an error of this kind.
    pub fn fail(self, kind: ErrorKind) -> Self {
        self.then(Act::Fail(kind, None))
    }

    /// Hits a rate limit that resets after `reset`.
    pub fn rate_limited(self, reset: Duration) -> Self {
        self.then(Act::Fail(ErrorKind::RateLimit, Some(reset)))
    }

    async fn play(&self, request: &AgentRequest) -> Result<Reply, AgentError> {
        let (mut usage, mut reply) = (Usage::default(), Ok(Reply::default()));
        for act in &self.0 {
            match act {
                Act::Say(message) => reply = Ok(Reply::new(message)),
                Act::Echo => reply = Ok(Reply::new(request.prompt())),
                Act::Edit(path, content) => edit(request, path, content.as_deref()).await?,
                Act::Tick(plan) => tick(request, plan).await?,
                Act::Shell(line) => shell(request, line).await?,
                Act::Spend(_) | Act::Tokens(_) => {
                    act.add_to(&mut usage);
                    request.emit(AgentEvent::Usage(usage.so_far()));
                }
                Act::Emit(event) => request.emit(event.clone()),
                Act::Take(time) => tokio::select! {
                    biased;
                    () = request.cancelled() => return Err(AgentError::new(ErrorKind::Interrupted, "cut off")),
                    () = work(request, *time) => {}
                },
                Act::Fail(kind, reset) => {
                    let reset = reset.map(|reset| wire::later(request.now(), reset));
                    reply = Err(AgentError::new(*kind, "as scripted").until(reset));
                    break;
                }
            }
        }
        if usage != Usage::default() {
            request.emit(AgentEvent::Usage(usage));
        }
        if let Some(reply) = reply.as_ref().ok().filter(|reply| !reply.message.is_empty()) {
            request.log(format!("{}\n", reply.message).as_bytes()).await;
            request.emit(AgentEvent::Text(reply.message.clone()));
        }
        reply
    }
}

impl Act {
    pub(super) fn add_to(&self, usage: &mut Usage) {
        match self {
            Self::Spend(more) => {
                usage.cost = Cost::Exact(usage.cost.amount().unwrap_or_default() + *more)
            }
            Self::Tokens(more) => usage.tokens = Some(usage.tokens.unwrap_or_default() + *more),
            _ => {}
        }
    }
}

async fn edit(request: &AgentRequest, path: &str, content: Option<&str>) -> Result<(), AgentError> {
    request.emit(AgentEvent::Tool(format!("edit {path}")));
    match content {
        Some(content) => request.write(path, content).await,
        None if request.read(path).await?.is_some() => request.remove(path).await,
        None => Ok(()),
    }
}

async fn tick(request: &AgentRequest, plan: &Plan) -> Result<(), AgentError> {
    let text = request.read(plan.path()).await?.unwrap_or_default();
    let ticked = || {
        let (items, title) = (plan.parse(&text).ok()?.items, request.item()?);
        // The title of a plan's next item is cut to its start.
        let index = items.iter().position(|item| {
            item.status == ItemStatus::Open
                && (item.title == title || format!("{:.200}", item.title) == title)
        })?;
        plan.with_status(&text, index, ItemStatus::Done).ok()
    };
    let ticked =
        ticked().ok_or_else(|| AgentError::new(ErrorKind::Crash, "there is no item to tick"))?;
    edit(request, &plan.path().to_string_lossy(), Some(&ticked)).await
}

async fn shell(request: &AgentRequest, line: &str) -> Result<(), AgentError> {
    request.emit(AgentEvent::Tool(format!("shell {line}")));
    let ran =
        request.supervisor().run(Command::shell(line).merge_stderr(), request.cancelled()).await?;
    request.log(ran.stdout.as_bytes()).await;
    if ran.exit.success() {
        Ok(())
    } else {
        Err(AgentError::new(ErrorKind::Crash, format!("{}\n{}", ran.exit, ran.stdout)))
    }
}

async fn work(request: &AgentRequest, mut left: Duration) {
    if left == Duration::MAX {
        return std::future::pending().await;
    }
    while !left.is_zero() {
        let stretch = left.min(Duration::from_mins(1));
        tokio::time::sleep(stretch).await;
        request.emit(AgentEvent::Activity);
        left -= stretch;
    }
}

type Script = dyn Fn(usize, &AgentRequest) -> Turn + Send + Sync;

/// An agent that follows a script. Clones share their record of calls, so a test can keep one.
#[derive(Clone)]
pub struct ScriptedAgent {
    name: String,
    script: Arc<Script>,
    prompts: Arc<Mutex<Vec<String>>>,
}
ralph_support::opaque_debug!(ScriptedAgent);

impl ScriptedAgent {
    /// Plays one turn for each call, and then repeats the last.
    pub fn new(turns: impl IntoIterator<Item = Turn>) -> Self {
        let turns: Vec<Turn> = turns.into_iter().collect();
        Self::scripted(move |call, _| turns.get(call).or(turns.last()).cloned().unwrap_or_default())
    }

    /// Plays the turn that `script` gives for the iteration, from 1. It keeps no place of its own,
    /// so it goes on rightly after a resume in another process.
    pub fn by_iteration(script: impl Fn(u32) -> Turn + Send + Sync + 'static) -> Self {
        Self::scripted(move |_, request| script(request.iteration()))
    }

    /// Plays the turn that `script` gives for the title of the call's [item](AgentRequest::item), or for an
    /// empty one if it has none.
    pub fn by_item(script: impl Fn(&str) -> Turn + Send + Sync + 'static) -> Self {
        Self::scripted(move |_, request| script(request.item().unwrap_or_default()))
    }

    fn scripted(script: impl Fn(usize, &AgentRequest) -> Turn + Send + Sync + 'static) -> Self {
        Self { name: "scripted agent".into(), script: Arc::new(script), prompts: Arc::default() }
    }

    /// Names the agent.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The prompt of each call so far.
    pub fn prompts(&self) -> Vec<String> {
        lock(&self.prompts).clone()
    }

    /// How often it has been called.
    pub fn calls(&self) -> usize {
        lock(&self.prompts).len()
    }
}

#[async_trait]
impl Agent for ScriptedAgent {
    fn name(&self) -> &str {
        &self.name
    }

    async fn preflight(&self, _: &Preflight) -> Result<AgentInfo, AgentError> {
        Ok(AgentInfo { is_mock: true, ..AgentInfo::new() })
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let call = {
            let mut prompts = lock(&self.prompts);
            prompts.push(request.prompt().to_owned());
            prompts.len() - 1
        };
        let request = request.with_own_account();
        (self.script)(call, &request).play(&request).await
    }
}
