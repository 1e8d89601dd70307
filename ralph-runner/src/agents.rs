//! From names to agents.

use ralph_core::agent::{Agent, CommandAgent, Escalate, Fallback};
use ralph_harness_acp::Acp;
use ralph_harness_amp::Amp;
use ralph_harness_claude::Claude;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;

use crate::Result;
use crate::settings::{AgentSettings, Harness, Named};

// The harnesses have the same setters, and no trait for them.
macro_rules! configured {
    ($harness:expr, $settings:expr) => {{
        let settings: &AgentSettings = $settings;
        let mut agent =
            $harness.access(settings.access.unwrap_or_default()).args(&settings.agent_arg);
        if let Some(model) = &settings.model {
            agent = agent.model(model);
        }
        if let Some(effort) = &settings.effort {
            agent = agent.effort(effort);
        }
        if let Some(prices) = settings.price {
            agent = agent.prices(prices);
        }
        Box::new(agent)
    }};
}

/// The agent that does the work, with its fallbacks and the stronger one that it may turn to.
pub fn builder(settings: &AgentSettings) -> Result<Box<dyn Agent>> {
    let usual = with_fallbacks(settings)?;
    Ok(match (&settings.escalate, &settings.escalate_cmd) {
        (Some(stronger), _) => Box::new(Escalate::new(usual, named(stronger, settings))),
        (None, Some(line)) => Box::new(Escalate::new(usual, command(line, settings))),
        (None, None) => usual,
    })
}

fn with_fallbacks(settings: &AgentSettings) -> Result<Box<dyn Agent>> {
    if settings.max_turns.is_some() && settings.agent != Some(Harness::Claude) {
        return Err("only Claude Code can cap its turns; use --iteration-timeout instead".into());
    }
    let first: Box<dyn Agent> = match (settings.agent, &settings.agent_cmd, &settings.agent_acp) {
        (Some(name), ..) => harness(name, settings),
        (_, Some(line), _) => Box::new(command(line, settings)),
        (.., Some(line)) => configured!(Acp::shell(line), settings),
        _ => {
            return Err(
                "choose an agent: --agent claude, codex, opencode, gemini or amp, --agent-acp CMD \
                        or --agent-cmd CMD. It can also go in ralph.toml, which `ralph init` writes"
                    .into(),
            );
        }
    };
    if settings.fallback.is_empty() {
        return Ok(first);
    }
    let mut agents = Fallback::new(first);
    for other in &settings.fallback {
        agents = agents.or(named(other, settings));
    }
    Ok(Box::new(agents))
}

/// A fallback or a critic. It shares only the settings that mean the same to every CLI.
pub fn named(named: &Named, settings: &AgentSettings) -> Box<dyn Agent> {
    let (model, access, price) = (named.model.clone(), settings.access, settings.price);
    harness(named.harness, &AgentSettings { model, access, price, ..AgentSettings::default() })
}

/// Any command as an agent or a critic.
pub fn command(line: &str, settings: &AgentSettings) -> CommandAgent {
    match &settings.rate_limit_pattern {
        Some(pattern) => CommandAgent::shell(line).rate_limit_pattern(pattern),
        None => CommandAgent::shell(line),
    }
}

fn harness(name: Harness, settings: &AgentSettings) -> Box<dyn Agent> {
    match (name, settings.max_turns) {
        (Harness::Claude, Some(turns)) => configured!(Claude::new().max_turns(turns), settings),
        (Harness::Claude, None) => configured!(Claude::new(), settings),
        (Harness::Codex, _) => configured!(Codex::new(), settings),
        (Harness::Opencode, _) => configured!(OpenCode::new(), settings),
        (Harness::Amp, _) => configured!(Amp::new(), settings),
        (Harness::Gemini, _) => configured!(Acp::gemini(), settings),
    }
}
